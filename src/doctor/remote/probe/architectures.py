"""The model architectures that the installed vLLM, SGLang and transformers know, read from their source."""

from __future__ import annotations

import os
import re

from doctor.remote.runtime.facts import Facts, list_folder, read_text
from doctor.remote.system.packages import find, module_folder

_END = 2**12


def collect(facts: Facts) -> Facts:
    readers = {"vllm": _vllm, "sglang": _sglang, "transformers": _transformers}
    folders = {name: module_folder(name) for name in readers if find(facts, name)}
    found = {name: " ".join(sorted(set(readers[name](folder)))) for name, folder in folders.items() if folder}
    return {"architectures": {name: names for name, names in found.items() if names}}


def _vllm(folder: str) -> list[str]:
    return re.findall(r'\n    "(\w+)": *\(', read_text(f"{folder}/model_executor/models/registry.py") or "")


def _sglang(folder: str) -> list[str]:
    """Each model's file names its classes at its end."""
    names: list[str] = []
    for file in list_folder(f"{folder}/srt/models"):
        path = f"{folder}/srt/models/{file}"
        if file.endswith(".py") and os.access(path, os.R_OK):
            with open(path, "rb") as source:
                source.seek(max(0, os.fstat(source.fileno()).st_size - _END))
                entry = source.read().decode("latin-1").partition("\nEntryClass = ")[2]
            names += re.findall(r"[A-Z]\w+", entry)
    return names


def _transformers(folder: str) -> list[str]:
    """Its configurations go by `model_type`."""
    files = ("configuration_auto.py", "auto_mappings.py")
    texts = (read_text(f"{folder}/models/auto/{name}") or "" for name in files)
    return re.findall(r'"([\w-]+)"[,:]\s*"\w+Config"', "".join(texts))
