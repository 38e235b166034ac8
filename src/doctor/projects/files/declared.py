"""What a project's files ask for, as typed data with the file and line of each part."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from doctor.model.errors import UsageError

# torch, and the packages whose releases each require one torch.
TORCH_STACK = ("torch", "torchvision", "torchaudio", "xformers", "vllm", "sglang")
# `explicit` serves only the packages that name it, and `links` is a page or a folder of files.
IndexKind = Literal["default", "extra", "explicit", "links"]


@dataclass
class Position:
    file: Path
    number: int
    column: int = field(default=0, kw_only=True)

    @property
    def where(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass
class Line(Position):
    """One requirement on a package from an index, or on a wheel by its address."""

    written: str
    requirement: Requirement

    def __post_init__(self) -> None:
        # uv keeps each number of a version in 64 bits.
        if re.search(r"\d{21}", str(self.requirement.specifier)):
            raise UsageError(f"{self.where}: a number in the version of {self.name} is too large.")

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


@dataclass
class Source(Position):
    """A package that an installer has to build."""

    kind: Literal["git", "archive", "folder"]
    # An address in pip's form, or an absolute path.
    location: str
    name: str | None = None
    extras: tuple[str, ...] = ()
    is_editable: bool = False
    # Whether its dependencies are among the lines of its install.
    is_read: bool = False

    @property
    def address(self) -> str:
        """Without its scheme, its login and its revision, as messages have it."""
        return re.sub(r"^[\w+]+://(?:[^/]*@)?|(?:\.git)?/?(?:[@#].*)?$", "", self.location)

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras} @ {self.location}" if self.name else self.location


@dataclass
class Index:
    kind: IndexKind
    url: str
    name: str = ""
    is_flat: bool = False


@dataclass
class Python(Position):
    version: str


@dataclass
class Unread(Position):
    """Something that may install or decide something, and that doctor did not understand."""

    # Whole sentences.
    why: str
    # It cannot decide which GPU stack is installed.
    is_minor: bool = False


@dataclass
class Lock:
    """A uv.lock or pylock.toml, which leaves nothing to resolve, and the parts of it that are installed."""

    file: Path
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    # The members of the workspace. Empty for all of them.
    members: list[str] = field(default_factory=list)
    only_groups: bool = False


@dataclass
class Conda:
    """What conda is asked for. torch and its companions are also among the install's lines, by PyPI's names."""

    # By their names on PyPI where those are known to differ. One may be a C library that PyPI lacks.
    packages: list[Line] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    cuda: str = ""


@dataclass
class Install:
    """What one run of an installer is given."""

    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    overrides: list[Line] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    # In the keys of [tool.uv].
    settings: dict[str, Any] = field(default_factory=dict)
    no_deps: bool = False
    # Whether it replaces what an earlier one installed, even where that would do.
    upgrades: bool = False
    removes: list[str] = field(default_factory=list)
    # Whether it removes all that it does not name, as `uv sync` does.
    is_exact: bool = False
    lock: Lock | None = None
    # The versions of a lock that is out of date, which uv keeps wherever it can.
    preferred: list[Line] = field(default_factory=list)
    conda: Conda | None = None
    has_hashes: bool = False
    unread: list[Unread] = field(default_factory=list)
    # The folder of the environment that a command installs into. Empty for the system's Python.
    environment: str = ""
    is_uv: bool = False
    # The pyproject.toml that uv or Poetry installs from, and the extras and groups that are selected in it.
    project: Path | None = None
    parts: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, requirements: Iterable[str], like: "Install | None" = None, no_deps: bool = False
    ) -> "Install":
        """Of requirements that stand in no file, with the indexes and settings of another."""
        lines, like = [Line(Path(), 0, each, Requirement(each)) for each in requirements], like or cls()
        return cls(lines, indexes=[*like.indexes], settings=dict(like.settings), no_deps=no_deps)

    @property
    def is_empty(self) -> bool:
        return not (self.lines or self.lock or self.conda or any(not each.is_read for each in self.sources))

    @property
    def torch_lines(self) -> list[Line]:
        return [line for line in self.lines if line.name in TORCH_STACK]

    def add(self, at: Position, written: str, requirement: Requirement, role: str = "lines") -> None:
        """`role` is `lines`, `constraints` or `overrides`."""
        getattr(self, role).append(Line(at.file, at.number, written, requirement, column=at.column))

    def pass_over(self, at: Position, why: str) -> None:
        self.unread.append(Unread(at.file, at.number, why))


@dataclass
class Declared:
    # The file that says most, and the folder that the project's commands are run in.
    file: Path
    folder: Path
    # What a plain install does, in order.
    installs: list[Install]
    # Every Python version that it allows, as a specifier; and the one that it names.
    pythons: str = ""
    python: Python | None = None
    # Each extra that was not selected, and whether it names torch.
    other_extras: dict[str, bool] = field(default_factory=dict)
    # The README's install lines, and a Python that only it or one of `others` names. These are never to be run.
    hints: list[Install] = field(default_factory=list)
    hinted_python: Python | None = None
    # The files and environments that are no part of a plain install.
    others: list["Declared"] = field(default_factory=list)
    # Of a Dockerfile: the image that it starts from, and the CPU that it names with the line that does.
    base: str | None = None
    cpu: str | None = None
    cpu_line: int = 0
    # The last line of its last install.
    last_line: int = 0
    # Whether a folder was read, and not one file.
    is_folder: bool = False
    # The subfolder that holds the project, where `folder` itself has none.
    home: Path | None = None
    # All that it names is in dependency groups, and torch is not among it.
    is_for_developers: bool = False

    @property
    def lines(self) -> list[Line]:
        """With constraints and overrides."""
        return [line for each in self.installs for line in (*each.lines, *each.constraints, *each.overrides)]

    @property
    def torch_lines(self) -> list[Line]:
        return [line for install in self.installs for line in install.torch_lines]

    @property
    def is_empty(self) -> bool:
        return all(install.is_empty for install in self.installs)

    @property
    def all_hints(self) -> list[Install]:
        return [*self.hints, *(install for other in self.others for install in other.installs)]

    @property
    def sources(self) -> list[Source]:
        return [source for install in self.installs for source in install.sources]

    @property
    def unread(self) -> list[Unread]:
        return [each for install in self.installs for each in install.unread]

    @property
    def indexes(self) -> list[tuple[str, str]]:
        """The name, if it has one, and the address of each."""
        return [(index.name, index.url) for install in self.installs for index in install.indexes]
