"""Finds a server's own functions, which move from one release to the next."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from doctor.remote.smoke import excuses

_SGLANGS_LOADERS = "srt.hf_transformers srt.utils.hf_transformers_utils srt.hf_transformers_utils"
# The modules that have held each one, newest first. tests/apps/test_names.py looks for them in the wheels.
FUNCTIONS = {
    "vllm": {
        "get_config": "transformers_utils.config",
        "get_tokenizer": "tokenizers transformers_utils.tokenizer",
        "get_attn_backend": "v1.attention.selector attention.selector",
        "get_flash_attn_version": "v1.attention.backends.fa_utils attention.utils.fa_utils "
        "vllm_flash_attn.fa_utils attention.backends.utils",
        "MemorySnapshot": "utils.mem_utils utils",
        "ServeSubcommand": "entrypoints.cli.serve",
        "FlexibleArgumentParser": "utils.argparse_utils utils",
        "make_arg_parser": "entrypoints.common.cli_args entrypoints.openai.cli_args",
        "validate_parsed_serve_args": "entrypoints.common.cli_args entrypoints.openai.cli_args",
        "validate_api_server_args": "entrypoints.common.cli_args entrypoints.openai.api_server",
    },
    "sglang": {
        "get_config": _SGLANGS_LOADERS,
        "get_tokenizer": _SGLANGS_LOADERS,
        "ServerArgs": "srt.server_args",
    },
}


def function_of(server: str, name: str) -> Any:
    """None where this release has it nowhere that doctor knows."""
    modules = (module_of(server, f"{server}.{each}") for each in FUNCTIONS[server][name].split())
    return next((getattr(module, name) for module in modules if hasattr(module, name)), None)


def module_of(package: str, module: str) -> Any:
    """None where this release has no such module, or it belongs to an extra that is not installed."""
    try:
        if package == "vllm":
            return import_module(module)
        with excuses.optional_part(package):
            return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
    return None
