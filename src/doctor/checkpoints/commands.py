"""The model and the flags in a command that starts vLLM or SGLang, as far as they can be read without the server."""

import argparse
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

from doctor.knowledge import table
from doctor.model.errors import UsageError
from doctor.model.workload import Serving


def count(text: str) -> int | None:
    """vLLM takes 32k for 32,000 and 32K for 32,768. What is in range is for the server to say."""
    units = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
    value = number(text[:-1]) * units[text[-1]] if text[-1:] in units else number(text)
    return int(value) or None


def length(text: str) -> int | None:
    return -1 if text in ("auto", "-1") else count(text)


def number(text: str) -> float:
    if not abs(value := float(text)) < 2**40:
        raise ValueError(text)
    return max(value, 0)


_FLAGS = {
    "model": (str, "--model --model-path"),
    "revision": (str, "--revision"),
    "tensor_parallel": (count, "--tensor-parallel-size -tp --tp-size --tp"),
    "pipeline_parallel": (count, "--pipeline-parallel-size -pp --pp-size"),
    "data_parallel": (count, "--data-parallel-size -dp --dp-size --dp"),
    "context": (length, "--max-model-len --context-length"),
    "batch_tokens": (count, "--max-num-batched-tokens --chunked-prefill-size"),
    "dtype": (str, "--dtype"),
    "kv_cache_dtype": (str, "--kv-cache-dtype"),
    "quantization": (str, "--quantization -q"),
    "attention_backend": (str, "--attention-backend --attention-config.backend"),
    "memory_share": (number, "--gpu-memory-utilization --mem-fraction-static"),
    "offloaded_gib": (number, "--cpu-offload-gb"),
    "nodes": (count, "--nnodes"),
    "executor": (str, "--distributed-executor-backend"),
}


def server_in(words: Sequence[str]) -> tuple[str, list[str]]:
    """Its name, and the arguments that it is given."""
    for at, word in enumerate(words):
        if (name := os.path.basename(word).partition(".")[0]) in ("vllm", "sglang"):
            return name, list(words[at + 1 :])
    raise UsageError(
        "`doctor run --dry-run` judges a command that starts vLLM or SGLang. For another, use --model."
    )


def served_by(words: Sequence[str]) -> tuple[str | None, Serving]:
    engine, arguments = server_in(words)
    # Both take underscores for hyphens.
    arguments = [re.sub(r"^--[^=]+", lambda flag: flag[0].replace("_", "-"), word) for word in arguments]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, (kind, flags) in _FLAGS.items():
        parser.add_argument(*flags.split(), dest=name, type=kind)  # type: ignore[arg-type]
    try:
        known, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(f"In the command, {error}.") from None
    found = vars(known)
    model = found.pop("model") or _positional(others)
    nodes, executor = found.pop("nodes"), found.pop("executor")
    serving = Serving(engine, **found, has_other_nodes=(nodes or 1) > 1 or executor == "ray")
    # Only names are kept, since a value may be a key.
    names = (flag[0] for word in others if (flag := re.match(r"--?[A-Za-z][\w-]*", word)))
    return model, with_flags(serving, names)


def with_flags(serving: Serving, flags: Iterable[str]) -> Serving:
    """Sorts the flags that give no value of `serving` by what they may do to the model's size."""
    valued = {flag for _, names in _FLAGS.values() for flag in names.split()}
    sized = [flag for flag in dict.fromkeys(flags) if flag not in valued and not _is(flag, "neutral")]
    additive = tuple(flag for flag in sized if _is(flag, "additive"))
    return replace(serving, uncounted=additive, unknown=tuple(flag for flag in sized if flag not in additive))


def _positional(words: list[str]) -> str | None:
    """The first word after `serve` that cannot be the value of a flag."""
    pairs = pairwise(words) if words[:1] == ["serve"] else ()
    return next((word for last, word in pairs if word[:1] != "-" and (last[:1] != "-" or "=" in last)), None)


def _is(flag: str, kind: str) -> bool:
    name = flag.lstrip("-").removeprefix("no-")
    return any(fnmatchcase(name, pattern) for pattern in table("server_flags")[kind].split())
