"""All that a project asks for, as one install. Which build of the GPU stack to take is left open."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from doctor.knowledge.torch_builds import FOLLOWS_TORCH
from doctor.projects.files.declared import Declared, Install, Line
from doctor.projects.files.locks import locked
from doctor.projects.files.texts import Files

# The addresses that hold builds for one CUDA or one torch.
_OF_ONE_BUILD = re.compile(r"/(?:cu\d+|cpu|rocm[\d.]*)\b|/torch[-_\d]|pytorch\.org")


def wishes_of(declared: Declared, imported: Sequence[str]) -> Install:
    """`imported` are the distributions that its code needs. Of those, it gets the ones that any file names."""
    wished = Install()
    for install in declared.installs:
        # A later install replaces the version of an earlier one.
        exact = {line.name for line in install.lines if "==" in str(line.requirement.specifier)}
        of_conda = [each for each in install.conda.packages if each.name in imported] if install.conda else []
        wished.lines = [each for each in wished.lines if each.name not in exact]
        wished.lines += map(_any_build, [*install.lines, *of_conda])
        wished.constraints += map(_any_build, install.constraints)
        wished.overrides += map(_any_build, install.overrides)
        wished.preferred += locked(Files(), install.lock.file) if install.lock else install.preferred
        wished.sources += install.sources
        wished.indexes += [each for each in install.indexes if not _OF_ONE_BUILD.search(each.url)]
        wished.settings |= {key: value for key, value in install.settings.items() if key != "torch-backend"}
        wished.lock = wished.lock or install.lock
    wished.sources = list({each.name or each.location: each for each in wished.sources}.values())
    names = {index.name for index in wished.indexes}
    sources = wished.settings.get("sources", {})
    wished.settings["sources"] = {
        key: own for key, own in sources.items() if all(e["index"] in names for e in own)
    }
    named = {line.name for line in wished.lines} | {source.name for source in wished.sources}
    hints = {line.name: line for install in reversed(declared.all_hints) for line in reversed(install.lines)}
    for name in (each for each in imported if each not in named):
        if declared.is_empty or name in (*hints, "torch", "torchvision", "torchaudio"):
            wished.lines += Install.of([name]).lines
    loose = {line.name for line in wished.lines} | {"torch"}
    wished.preferred[:0] = [
        _any_build(hints[name]) for name in sorted(loose & hints.keys()) if _is_exact(hints[name])
    ]
    return wished


def _is_exact(line: Line) -> bool:
    return bool(re.fullmatch(r"==[\w.+]+", str(line.requirement.specifier)))


def _any_build(line: Line) -> Line:
    """torch==2.1.0+cu118, or the address of that wheel, asks for torch 2.1.0."""
    if line.name not in ("torch", *FOLLOWS_TORCH):
        return line
    requirement = copy(line.requirement)
    in_address = re.search(r"-(\d+(?:\.\d+)+)[^/]*\.whl", requirement.url or "")
    versions = f"=={in_address[1]}" if in_address else re.sub(r"\+[\w.]+", "", str(requirement.specifier))
    requirement.url, requirement.specifier = None, SpecifierSet(versions)
    return replace(line, requirement=requirement)
