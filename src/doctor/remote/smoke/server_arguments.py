"""Has vLLM or SGLang parse and check a command's arguments. No server starts, and no GPU or network is used."""

from __future__ import annotations

import argparse
import os
import re
import struct
import sys
from typing import Any, NoReturn

from doctor.remote.runtime import bootstrap, secrets
from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import excuses, offline, vllm_platform
from doctor.remote.smoke.servers import function_of

# How a server says no. Any other error is a fault of the environment, or comes from the missing GPU.
_REFUSALS = (
    ValueError,
    AssertionError,
    NotImplementedError,
    KeyError,
    TypeError,
    FileNotFoundError,
    RuntimeError,
)
# What fails only because doctor fetches no other model, runs no code of a model's, and may have no driver to link.
_HELD_BACK = (
    rf"(?i){offline.REFUSED}|offline|cached (?:files|snapshot)|Invalid repository ID|couldn't connect"
    r"|trust.remote.code|failed to be inspected|not supported on current platform"
)
_EMPTY_WEIGHTS = struct.pack("<Q", 2) + b"{}"


class UnableError(Exception):
    pass


def run(inputs: Facts) -> Facts:
    asked = inputs["asked"]
    os.environ.update(asked["variables"])
    os.environ.update(
        offline.VARIABLES, CUDA_VISIBLE_DEVICES="", HF_HOME=os.path.join(inputs["scratch"], "hub")
    )
    offline.refuse_network()
    # A flag can name a class, and a dry run executes nothing of the project's.
    sys.path[:] = [path for path in sys.path if path not in ("", os.getcwd())]
    argparse.ArgumentParser.error = _refuse  # type: ignore[method-assign, assignment]
    try:
        check = (
            _prepared_vllm(asked, inputs["scratch"]) if asked["server"] == "vllm" else _prepared_sglang(asked)
        )
    except Exception as error:
        bootstrap.reply({"obstacle": _gist(error)})
        return {"status": "skipped"}
    try:
        bootstrap.reply(check())
    except Exception as error:
        is_refusal = isinstance(error, _REFUSALS) and not (
            _was_held_back(error) or excuses.lacks_a_gpu(error)
        )
        said = _gist(error).replace(os.path.join(inputs["scratch"], "model"), asked["model"])
        bootstrap.reply({"refusal" if is_refusal else "obstacle": said})
    return {"status": "passed"}


def _prepared_vllm(asked: Facts, scratch: str) -> Any:
    """Imports what the check needs, so that a failure here is not taken for a refusal."""
    vllm_platform.describe(**asked["gpu"])
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    parser = _needed("vllm", "FlexibleArgumentParser")()
    if asked["arguments"][:1] == ["serve"]:
        flags = _needed("vllm", "ServeSubcommand")().subparser_init(parser.add_subparsers(dest="subparser"))
    else:
        flags = parser = _needed("vllm", "make_arg_parser")(parser)
    validate, validate_parsers = (
        function_of("vllm", name) for name in ("validate_parsed_serve_args", "validate_api_server_args")
    )
    model = _model_folder(asked, scratch)

    def check() -> Facts:
        arguments = parser.parse_args(asked["arguments"])
        given = _given(flags, arguments)
        trusted, arguments.trust_remote_code, arguments.model = arguments.trust_remote_code, False, model
        if validate:
            validate(arguments)
        # A plug-in adds parsers, and is not loaded here.
        if validate_parsers and not any(flag.endswith("-plugin") for flag in given):
            validate_parsers(arguments)
        if getattr(arguments, "reasoning_parser_plugin", None):
            arguments.reasoning_parser = arguments.reasoning_parser_plugin = ""
        try:
            engine = AsyncEngineArgs.from_cli_args(arguments)
            config = engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
        except Exception as error:
            if trusted and asked["has_own_code"]:
                raise UnableError("It needs the model's own code, which a dry run does not execute") from None
            if asked["has_own_code"] and "trust_remote_code" in str(error):
                return {"refusal": "The model has code of its own, which runs only with --trust-remote-code"}
            raise
        return {"flags": given, "settings": _settings(arguments, config)}

    return check


def _settings(arguments: argparse.Namespace, config: Any) -> Facts:
    """What vLLM has made of the flags and of its own defaults."""
    cache, parallel, model = config.cache_config, config.parallel_config, config.model_config
    is_open = arguments.max_model_len in (None, -1)
    return {
        "tensor_parallel": parallel.tensor_parallel_size,
        "pipeline_parallel": parallel.pipeline_parallel_size,
        "data_parallel": getattr(arguments, "data_parallel_size", 1),
        "context": arguments.max_model_len if is_open else model.max_model_len,
        "batch_tokens": config.scheduler_config.max_num_batched_tokens,
        "dtype": str(model.dtype).rpartition(".")[2],
        "kv_cache_dtype": cache.cache_dtype,
        "quantization": arguments.quantization,
        "memory_share": getattr(cache, "resolved_gpu_memory_utilization", cache.gpu_memory_utilization),
        "offloaded_gib": arguments.cpu_offload_gb,
        "has_other_nodes": getattr(arguments, "nnodes", 1) > 1
        or arguments.distributed_executor_backend == "ray",
    }


def _prepared_sglang(asked: Facts) -> Any:
    """Only its parser: its other checks ask the GPU."""
    parser, words = argparse.ArgumentParser(), asked["arguments"]
    _needed("sglang", "ServerArgs").add_cli_args(parser)
    if words[:1] == ["serve"]:
        words = words[1:] if "".join(words[1:2]).startswith("-") else ["--model-path", *words[1:]]
    return lambda: {"flags": _given(parser, parser.parse_args(words))}


def _given(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[str]:
    """The flags that differ from their defaults, also where they are shortened or come from a file."""
    usual = (
        parser.parse_known_args(["--model-path", ""])[0]
        if "model_path" in arguments
        else parser.parse_args([])
    )
    changed = {
        name for name, value in vars(arguments).items() if repr(value) != repr(getattr(usual, name, None))
    }
    names: dict[str, str] = {}
    for action in parser._actions:
        if action.dest in changed and action.option_strings:
            names.setdefault(action.dest, action.option_strings[0])
    return list(names.values())


def _model_folder(asked: Facts, scratch: str) -> str:
    """The model itself where it is on this machine. Otherwise its settings, without weights."""
    if os.path.exists(asked["model"]):
        return str(asked["model"])
    if not (scratch and asked["files"]):
        raise UnableError("The model's files are not on that machine")
    folder = os.path.join(scratch, "model")
    for name, text in asked["files"].items():
        if text or name.endswith(".safetensors"):
            os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
            with open(os.path.join(folder, name), "wb") as file:
                file.write(text.encode() or _EMPTY_WEIGHTS)
    return folder


def _needed(server: str, name: str) -> Any:
    found = function_of(server, name)
    if found is None:
        raise UnableError(f"doctor finds no {name} in this release")
    return found


def _refuse(_: argparse.ArgumentParser, message: str) -> NoReturn:
    if message.startswith("unrecognized arguments"):
        # The value of an unknown flag may be a key.
        message = "unrecognized arguments: " + " ".join(re.findall(r"(?<= )-[\w.-]+", message) or ["..."])
    raise ValueError(message)


def _was_held_back(error: BaseException | None) -> bool:
    return error is not None and bool(re.search(_HELD_BACK, str(error)) or _was_held_back(error.__cause__))


def _gist(error: BaseException) -> str:
    """Without pydantic's frame, which repeats every argument."""
    text = re.sub(
        r"(?s)^\d+ validation errors? for \w+|(?:Value error|Assertion failed), | \[type=.*", "", str(error)
    )
    text = " ".join((str(error.args[0]) if isinstance(error, KeyError) and error.args else text).split())
    is_plain = text and isinstance(error, (*_REFUSALS, UnableError))
    return secrets.redact(text if is_plain else f"{type(error).__name__}: {text}")[:600].rstrip(".: ")
