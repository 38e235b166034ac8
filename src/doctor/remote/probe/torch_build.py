"""What torch was built for, read from its Python files as text."""

from __future__ import annotations

import os
import re

from doctor.remote.runtime.facts import Facts, list_folder, read_text, unknown
from doctor.remote.system.packages import find, module_folder


def collect(facts: Facts) -> Facts:
    if not find(facts, "torch"):
        return {}
    folder = module_folder("torch")
    source = read_text(os.path.join(folder, "version.py")) if folder else None
    values = dict(re.findall(r"""(?m)^(\w+)(?::[^=\n]+)? *= *['"]([^'"\n]*)['"]""", source or ""))
    if not folder or "__version__" not in values:
        why = "torch/version.py is missing or damaged."
        facts["unknowns"].append(unknown("What torch was built for", why, "torch"))
        return {}
    build: Facts = {name: values.get(name) or None for name in ("cuda", "hip", "xpu")}
    kernels = " ".join(list_folder(os.path.join(folder, "lib", "rocblas", "library")))
    if kernels:
        build["amd_targets"] = sorted(set(re.findall(r"gfx[\da-f]{3,4}", kernels)))
    return {"torch": {"version": values["__version__"], **build, **_arch_list_words(folder)}}


def _arch_list_words(folder: str) -> Facts:
    source = read_text(os.path.join(folder, "utils", "cpp_extension.py")) or ""
    arches = source.partition("supported_arches = [")[2].partition("]")[0]
    named = source.partition("named_arches = ")[2].partition("])")[0]
    return {
        "arches": re.findall(r"""['"](\d+\.\d\w?)['"]""", arches),
        "named_arches": dict(re.findall(r"""\(['"]([\w+]+)['"], *['"]([^'"]+)['"]\)""", named)),
    }
