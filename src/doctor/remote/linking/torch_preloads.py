"""Replays what `import torch` loads before its own libraries.

Which CUDA libraries it loads by path, and when, differs between releases, so that is read from the
installed torch/__init__.py.
"""

from __future__ import annotations

import os
import re
from collections import namedtuple

from doctor.remote.linking.loader import Process
from doctor.remote.runtime.facts import list_folder, read_text

_LIBRARY = r'"(\w+)"\]? ?[:,=] "(lib[\w-]+\.so)\.\*\[0-9\]"'

# `always` and `after_failure` are (folder, library) pairs. torch loads the first only when a library
# with `marker` in its path is loaded, and the second when its first try fails.
Preloads = namedtuple("Preloads", "always after_failure marker stops_at_a_gap")


def read_preloads(source: str) -> Preloads:
    start = source.find("def _preload_cuda")
    code = source[start : source.find("\nif (USE_RTLD_GLOBAL", start)] if start >= 0 else ""
    eager = re.search(r'if "([^"]+)" not in _maps:(.*?)except Exception', code, re.S)
    everything = re.findall(_LIBRARY, code.replace(eager[2], "") if eager else code)
    if not eager:
        return Preloads([], everything, "", True)
    named = re.findall(_LIBRARY, eager[2])
    return Preloads(named or everything, everything, eager[1], "required=False" not in eager[2])


def preload(process: Process, torch_folder: str, search_path: list[str]) -> Process:
    """The process as it is when torch goes on to load its own libraries."""
    preloads = read_preloads(read_text(os.path.join(torch_folder, "__init__.py")) or "")
    first = process.fork()
    added, problems = first.open(os.path.join(torch_folder, "lib", "libtorch_global_deps.so"))
    needed = added[0].library.needed if added else []
    merged = [f"nvidia/cu{name[13:]}" for name in needed if "libcudart" in name]

    def load_all(process: Process, libraries: list[tuple[str, str]], stops_at_a_gap: bool) -> Process:
        for folder, name in libraries:
            path = _find(name, [f"nvidia/{folder}", *merged, folder], search_path)
            if path is None and not stops_at_a_gap:
                continue
            attempt = process.try_open(path) if path else None
            if attempt is None:
                break
            process = attempt
        return process

    if problems:
        return load_all(process, preloads.after_failure, False)
    if any(preloads.marker in loaded.path for loaded in added):
        return load_all(first, preloads.always, preloads.stops_at_a_gap)
    return first


def _find(name: str, places: list[str], search_path: list[str]) -> str | None:
    for entry in filter(os.path.isdir, search_path):
        for folder in (os.path.join(entry, place, "lib") for place in places):
            for file in list_folder(folder):
                if file.startswith(name + ".") and file[-1].isdigit():
                    return os.path.join(folder, file)
    return None
