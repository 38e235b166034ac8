"""The kinds of step that a recipe can hold. repair/steps/ plans each, and advice/printing.py prints it as commands."""

import re
from dataclasses import field
from typing import Any, ClassVar, Literal

from doctor.model.checks import Check
from doctor.model.codec import decode
from doctor.model.resolution import Variant
from doctor.model.structs import Frozen


class Step(Frozen):
    # False where it only adds files.
    replaces_packages: ClassVar[bool] = False

    @classmethod
    def kind(cls) -> str:
        """Its name in a recipe."""
        return re.sub(r"(?<=.)(?=[A-Z])", "-", cls.__name__).lower()


class Install(Step):
    replaces_packages = True
    requirements: list[str]
    reinstall: list[str]
    remove: list[str]


class InstallBuilds(Step):
    """What `doctor install` has chosen. No recipe holds it."""

    replaces_packages = True
    requirements: list[str]
    variants: list[Variant]
    # The versions that were judged, for the packages that the requirements leave open.
    versions: dict[str, str]


class InstallSources(Step):
    """What `doctor install` was asked for, where some of it has to be built. No recipe holds it."""

    replaces_packages = True
    requirements: list[str]
    variants: list[Variant]
    # Git addresses and archives, as pip takes them.
    addresses: list[str]


class Rebuild(Step):
    replaces_packages = True
    package: str
    # A folder, an address or a requirement, as `doctor install` takes it.
    source: str


class InstallProject(Step):
    """A project's requirements as of a day, or only `more` beside them."""

    replaces_packages = True
    # Its folder, or its requirements files.
    files: list[str]
    day: str
    more: list[str]
    # Whether a GPU stack that works may make way for the project's own.
    replaces_stack: bool = False
    # As a fix: the package that a failure is due to. Unless the set has another version of it, it is no cure.
    moves: str = ""


class ChangePython(Step):
    """For a package that does not work with the present one."""

    replaces_packages = True
    version: str
    package: str
    is_older: bool


class Bridge(Step):
    module: str
    package: str
    names: dict[str, str]


class ReplaceTorch(Step):
    replaces_packages = True
    among: Literal["variants", "pypi", "unlisted", "disturbing", "overriding"]
    # A version specifier, or empty for any.
    versions: str


class MatchTorch(Step):
    replaces_packages = True
    package: str


class Search(Step):
    """For versions of the two packages with which `check` no longer fails on what is `missing`."""

    replaces_packages = True
    caller: str
    provider: str
    missing: str
    missing_module: str
    # Requirements to try before any other version.
    candidates: list[str]
    check: Check
    # The date of a caller that is a checkout.
    day: str = ""
    # The project's own pins.
    keeps: list[str] = field(default_factory=list)


class InstallTool(Step):
    name: str
    requirements: list[str]
    programs: list[str]


class WriteTool(Step):
    """A file of one line, in a folder among the tools."""

    name: str
    file: str
    line: str


class InstallCompiler(Step):
    name: str


class InstallLibraries(Step):
    # The system's, by their names, to be loaded before the package's module.
    libraries: list[str]
    module: str
    package: str


class InstallToolkit(Step):
    release: str
    with_compiler: bool


class SetVariable(Step):
    """To `value`, or to the path `tool_path` among the tools. It holds until `package` changes version."""

    name: str
    package: str
    value: str | None = None
    tool_path: str | None = None


class UnsetVariable(Step):
    name: str
    value: str
    package: str


class Preload(Step):
    # Absolute, or under site-packages.
    libraries: list[str]
    module: str
    package: str


class XformersSwitch(Step):
    pass


class MineruPipeline(Step):
    version: str


class ServiceSetting(Step):
    setting: str
    service: str
    value: str = ""


class Tell(Step):
    lines: list[str]


def step_class(kind: str) -> type[Step]:
    return {each.kind(): each for each in Step.__subclasses__()}[kind]


def step_from(table: dict[str, Any]) -> Step:
    """From a filled-in table of a recipe."""
    keys = {key: value for key, value in table.items() if key != "kind"}
    return decode(step_class(table["kind"]), keys, strict=True)
