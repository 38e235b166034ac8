"""environment.yml, and the packages of a conda command."""

import re
import warnings
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from doctor.model.errors import UsageError
from doctor.model.text import shortened
from doctor.projects.files.declared import TORCH_STACK, Conda, Declared, Install, Line, Position, Python
from doctor.projects.files.packages import read_folders
from doctor.projects.files.requirements import Locate, RequirementsReader, inside
from doctor.projects.files.texts import Files

# From conda-forge's mappings/pypi/grayskull_pypi_mapping.json, and the variants of the same recipes.
_ON_PYPI = {
    "pytorch": "torch", "pytorch-gpu": "torch", "opencv": "opencv-python", "py-opencv": "opencv-python",
    "matplotlib-base": "matplotlib", "pytables": "tables", "msgpack-python": "msgpack", "python-graphviz": "graphviz",
    "pytorch_geometric": "torch-geometric", "pysoundfile": "soundfile",
}  # fmt: skip
_NAMING_CUDA = ("pytorch-cuda", "cudatoolkit", "cuda-version")
_SPEC = re.compile(r"(?:([\w./:-]+)::)?([\w.-]+) *(.*)")
# The last release on the `pytorch` channel: https://github.com/pytorch/pytorch/issues/138506
_LAST_ON_ITS_CHANNEL = "<2.6"


def read(files: Files, path: Path, locate: Locate | None = None) -> Declared:
    document = document_in(files, path)
    specs: list[tuple[str, Position]] = []
    with_pip, entries = Install(), document.get("dependencies") or []
    reader = RequirementsReader(files, with_pip, locate or inside(path.parent))
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            specs.append((str(entry), _position(path, entries, index)))
            continue
        for number, line in enumerate(entry["pip"] or []):
            reader.read_line(str(line), _position(path, entry["pip"], number))
    read_folders(files, with_pip)
    with_conda, python = install_of(specs, list(map(str, document.get("channels") or [])))
    return Declared(path, path.parent, [with_conda, with_pip], python=python)


def read_list(files: Files, path: Path) -> Declared:
    """What `conda list --export` writes."""
    lines = enumerate(map(str.strip, files.text(path).split("\n")), 1)
    specs = [(line, Position(path, number)) for number, line in lines if line[:1] not in ("", "#")]
    # Only PyTorch's own channel names its builds in this way.
    is_pytorchs = any(re.match(r"pytorch=.*=py3\.\d+_cuda", line) for line, _ in specs)
    install, python = install_of(specs, ["pytorch"] if is_pytorchs else [])
    return Declared(path, path.parent, [install], python=python)


def document_in(files: Files, path: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings(action="ignore"):
            document = YAML().load(files.text(path))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        why = shortened(getattr(error, "problem", None) or type(error).__name__, 200)
        raise UsageError(f"{path}:{mark.line + 1 if mark else 1} is not valid YAML: {why}.") from None
    if not (isinstance(document, dict) and isinstance(document.get("dependencies"), list)):
        raise UsageError(f"{path} is not a conda environment: it has no list of dependencies.")
    return document


def install_of(specs: list[tuple[str, Position]], channels: list[str]) -> tuple[Install, Python | None]:
    """Also gives the Python that is among the packages."""
    install, conda, python = Install(), Conda(channels=list(channels)), None
    for spec, at in specs:
        parts = _SPEC.fullmatch(spec.strip())
        if not parts:
            install.pass_over(at, f"doctor cannot read the conda package {shortened(spec, 80)}.")
            continue
        name, versions = parts[2].lower(), parts[3]
        release = next(iter(re.findall(r"^=* *(\d+\.\d+)", versions)), "")
        if name == "python":
            python = Python(at.file, at.number, release) if release else python
        elif name in _NAMING_CUDA:
            conda.cuda = release or conda.cuda
        elif name == "cpuonly":
            conda.cuda = "cpu"
        elif requirement := _requirement(_ON_PYPI.get(name, name), versions):
            conda.packages.append(Line(at.file, at.number, spec, requirement))
            if requirement.name == "torch":
                conda.channels = [parts[1]] if parts[1] else conda.channels
                conda.cuda = next(iter(re.findall(r"cuda(\d+\.\d+)", versions)), conda.cuda)
        elif _ON_PYPI.get(name, name) in TORCH_STACK:
            install.pass_over(at, f"doctor cannot read the version in {shortened(spec, 80)}.")
    install.lines = [line for line in conda.packages if line.name in TORCH_STACK]
    if install.lines and is_from_pytorch(conda):
        install.add(install.lines[0], "", Requirement(f"torch{_LAST_ON_ITS_CHANNEL}"), "constraints")
    install.conda = conda if conda.packages else None
    return install, python


def is_from_pytorch(conda: Conda) -> bool:
    """Whether torch is PyTorch's own build. conda takes a package from the first channel that has it."""
    return next((each for each in conda.channels if each in ("pytorch", "conda-forge")), "") == "pytorch"


def _requirement(name: str, versions: str) -> Requirement | None:
    """`=1.2` means 1.2.*, and a build's name may follow the version."""
    if exact := re.match(r"(=*) *(\d[\w.]*?)(\.?\*)?(?:[= ].*)?$", versions):
        is_whole = not exact[3] and (exact[1] == "==" or exact[2].count(".") > 1)
        versions = f"=={exact[2]}{'' if is_whole else '.*'}"
    try:
        return Requirement(name + ("" if versions.lstrip("= ").startswith("*") else versions))
    except InvalidRequirement:
        return None


def _position(path: Path, entries: Any, index: int) -> Position:
    row, column = entries.lc.item(index)
    return Position(path, row + 1, column=column)
