"""Finds the files that a path stands for, and reads each by its kind."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from doctor.model.errors import UsageError
from doctor.model.project_files import kind_of
from doctor.model.text import listed, shortened
from doctor.projects.files import conda, dockerfile, locks, pyproject, readme
from doctor.projects.files.declared import Declared, Install, Position, Python
from doctor.projects.files.installers import Session, chosen
from doctor.projects.files.packages import read_folders
from doctor.projects.files.requirements import RequirementsReader, inside
from doctor.projects.files.texts import Files

_PACKAGE = ("pyproject.toml", "setup.py", "setup.cfg")
_REQUIREMENTS = "*requirements*.txt"
# In the order in which they are taken where a folder has no requirements.txt and is no package.
_OTHERS = (
    "uv.lock", "pylock.toml", "poetry.lock", "env*.y*ml", "conda*.y*ml", "requirements/**/*.txt", _REQUIREMENTS,
    "Dockerfile", "Containerfile", "docker/Dockerfile", "install*.sh", "setup*.sh",
)  # fmt: skip
_MOST_OTHERS = 40
_NAMING_PYTHON = {".python-version": r"(?m)^[^#\n]*?(3\.\d+)", ".venv/pyvenv.cfg": r"version\w* = (3\.\d+)"}
# Files for developers and for other platforms.
_NOT_FOR_RUNNING = re.compile(
    r"(?i)(?<![a-z])(?:dev|develop\w*|test\w*|docs?|lint|build|ci|optional|extras?|examples?|demos?|eval\w*|cpu|amd"
    r"|rocm|apple|"
    r"mac\w*|mps|intel|xpu|npu|tpu|vulkan|win\w*|portable|no\w+)(?![a-z])"
)
_PLAIN_NAME = re.compile(r"(?:requirements[-_.]?)?(?:base|main|common|core|runtime|prod\w*|cuda|gpu)?")


def split_extras(given: str) -> tuple[Path, list[str]]:
    """`.[gpu]`, as pip has it."""
    named = None if os.path.exists(given) else re.fullmatch(r"(.+)\[([\w., -]*)\]", given)
    return Path(named[1] if named else given).expanduser(), re.findall(r"[\w.-]+", named[2]) if named else []


def read_project(given: str, files: Files | None = None) -> Declared:
    (path, extras), files = split_extras(given), files or Files()
    if not path.exists():
        raise UsageError(f"{given} does not exist.")
    declared = _read_folder(files, path, extras) if path.is_dir() else _read(files, path, extras)
    for name, pattern in _NAMING_PYTHON.items():
        file = declared.folder / name
        if not declared.python and file.is_file() and (found := re.search(pattern, files.text(file))):
            declared.python = Python(file, 1, found[1])
    return declared


def _read_folder(files: Files, folder: Path, extras: list[str]) -> Declared:
    """A plain install takes requirements.txt and then the package itself, or else its lock."""
    package = next(filter(Path.is_file, map(folder.joinpath, _PACKAGE)), None)
    parts = [_read(files, package, extras)] if package else []
    if (folder / "requirements.txt").is_file() and not (parts and parts[0].file.suffix == ".lock"):
        parts.insert(0, _read(files, folder / "requirements.txt", []))
    others, unread = [], Install()
    for path in _other_files(folder):
        try:
            others.append(_read(files, path, []))
        except UsageError as error:
            unread.pass_over(Position(path, 1), str(error))
    usual = [
        e for e in others if not (e.is_empty or _NOT_FOR_RUNNING.search(str(e.file.relative_to(folder))))
    ]
    if all(each.is_empty or each.is_for_developers for each in parts):
        beside = [each for each in usual if each.file.parent == usual[0].file.parent]
        plain = [each for each in beside if _PLAIN_NAME.fullmatch(each.file.stem)]
        parts = (plain if usual and usual[0] in plain else usual[:1]) + parts
        parts = parts or [each for each in others if not each.is_empty or each.unread][:1]
    elif not any(each.torch_lines or each.file.suffix == ".lock" for each in parts):
        parts = [each for each in usual if each.installs[0].conda and each.torch_lines][:1] + parts
    hints, hinted_python = readme.install_hints(files, folder)
    if not (any(folder.glob("*.py")) or extras) and all(each.is_empty for each in parts):
        home = _home_of(files, folder)
        if home != folder:
            declared, is_module = _read_folder(files, home, []), (home / "__init__.py").is_file()
            declared.hints += hints
            declared.hinted_python = declared.hinted_python or hinted_python
            return replace(declared, folder=folder, home=None if is_module else declared.home or home)
    if not (parts or hints or others):
        if unread.unread:
            raise UsageError(unread.unread[0].why)
        if not any(folder.glob("*.py")):
            raise UsageError(
                f"{folder} holds no requirements, pyproject.toml, lock, environment.yml or Dockerfile."
            )
    first = next(
        (each for each in parts if not each.is_empty), parts[0] if parts else Declared(folder, folder, [])
    )
    if first.base is not None:
        return first
    others = [each for each in others if not any(each is part for part in parts)]
    installs = [install for each in parts for install in each.installs]
    declared = Declared(first.file, folder, installs + ([unread] if unread.unread and first.is_empty else []))
    for each in parts:
        declared.pythons, declared.python = declared.pythons or each.pythons, declared.python or each.python
        declared.other_extras |= each.other_extras
    declared.others, declared.hints, declared.is_folder = others, hints, True
    declared.hinted_python = hinted_python or next((each.python for each in others if each.python), None)
    return declared


def _other_files(folder: Path) -> list[Path]:
    found = (
        path for pattern in _OTHERS for path in sorted(folder.glob(pattern), key=lambda p: (len(p.stem), p))
    )
    # Scripts that are no package may keep their requirements in a subfolder.
    is_scripts = any(folder.glob("*.py")) and not any(map(Path.is_file, map(folder.joinpath, _PACKAGE)))
    inner = sorted(folder.glob("*/requirements.txt")) if is_scripts else []
    inner = [path for path in inner if not _NOT_FOR_RUNNING.search(path.parent.name)]
    has_project = (folder / "pyproject.toml").is_file()
    return [
        path
        for path in dict.fromkeys([*found, *inner])
        if path.is_file()
        and path != folder / "requirements.txt"
        and not (has_project and path.suffix == ".lock")
    ][:_MOST_OTHERS]


def _home_of(files: Files, folder: Path) -> Path:
    """The subfolder that holds the project, where the folder itself has no code and names no package."""
    inner = sorted({path.parent for name in (*_PACKAGE, _REQUIREMENTS) for path in folder.glob(f"*/{name}")})
    inner = [each for each in inner if each.name[0] != "." and not _NOT_FOR_RUNNING.search(each.name)]
    if not (inner := [each for each in inner if any(each.rglob("*.py"))]):
        return folder
    if home := readme.meant_among(files, folder, inner[:_MOST_OTHERS]):
        return home
    names = listed([each.name for each in inner[:8]])
    raise UsageError(f"{folder} holds several projects: {names}. Name the folder of one.")


def _read(files: Files, path: Path, extras: list[str]) -> Declared:
    try:
        declared = _of_kind(files, path, extras)
        declared.pythons = declared.pythons.strip()
        if not all(urlsplit(url).geturl() for _, url in declared.indexes):
            raise ValueError("an index has no address")
    except (AttributeError, TypeError) as error:
        # A TOML file can hold any type under any key.
        raise UsageError(f"{path} has a value of the wrong type ({shortened(str(error), 200)}).") from None
    except LookupError as error:
        raise UsageError(f"{path} lacks the key {shortened(str(error), 200)}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {shortened(str(error), 200)}.") from None
    except OSError as error:
        raise UsageError(f"{path} names a path that cannot be read: {error.strerror}.") from None
    return declared


def _of_kind(files: Files, path: Path, extras: list[str]) -> Declared:
    kind, folder = kind_of(path.name, files.text(path)), path.parent
    if kind == "dockerfile":
        return dockerfile.read(files, path)
    if path.name in _PACKAGE or (path.name == kind and (folder / "pyproject.toml").is_file()):
        return pyproject.read(files, folder, pyproject.Parts(extras, is_frozen=path.suffix == ".lock"))
    if kind == "pyproject":
        files.stand_in(folder / "pyproject.toml", files.text(path))
        return pyproject.read(files, folder, pyproject.Parts(extras))
    if kind in ("uv.lock", "poetry.lock", "pylock"):
        install = locks.read_alone(files, path, kind, extras)
        return Declared(path, folder, [install], files.table(path).get("requires-python", ""))
    if re.match(r"(?:#.*\n)*# platform: ", files.text(path)):
        return conda.read_list(files, path)
    if path.suffix in (".yml", ".yaml"):
        return conda.read(files, path)
    if path.suffix == ".sh":
        session = Session(files, inside(folder), os.path.abspath(folder))
        session.run(files.text(path), Position(path, 1))
        return Declared(path, folder, chosen(session) or [Install()], python=session.python)
    RequirementsReader(files, install := Install(), inside(folder, Path())).read_file(path)
    read_folders(files, install)
    return Declared(path, folder, [install])
