"""What the commands of a script install. One that is not known to be harmless is named as not understood."""

import posixpath
import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from doctor.model.text import shortened
from doctor.projects.files import conda, pyproject, uv_settings
from doctor.projects.files.declared import Install, Position, Python
from doctor.projects.files.options import CONDA, PIP, POETRY, UNKNOWN, UV, Argument, Word
from doctor.projects.files.packages import Package, read_folders
from doctor.projects.files.requirements import Locate, RequirementsReader
from doctor.projects.files.shell import Command, Shell
from doctor.projects.files.texts import Files

# Each is one run of uv.
_MOST_INSTALLS = 200
_DEEPEST_SCRIPT = 8
# These install no Python package.
_HARMLESS = re.compile(
    r"apt(?:-\w+)?|add-apt-repository|dpkg.*|yum|(?:micro)?dnf|apk|rpm|update-[\w-]+|ldconfig|locale-gen|rm|rmdir|"
    r"mkdir|cp|mv|ln|ls|cat|echo|printf|tee|touch|ch(?:mod|own|grp|sh)|curl|wget|aria2c|tar|unzip|gzip|gunzip|git|"
    r"git-lfs|gpg|find|grep|cut|awk|sort|head|tail|tr|which|command|type|test|true|false|:|set|unset|exit|return|"
    r"sleep|pwd|popd|trap|read|shift|umask|(?:user|group)(?:add|mod|del)|add(?:user|group)|(?:ch)?passwd|id|uname|"
    r"date|df|du|nproc|sha\d+sum|install|npm|node|yarn|pnpm|cargo|rustup|gcc|g\+\+|nvcc|nvidia-smi|cmake|ffmpeg|"
    r"fc-cache|hf|huggingface-cli|pipx|dos2unix|ssh-keyscan|ccache"
)
# The scripts that install these tools install nothing else.
_TOOL_INSTALLER = re.compile(
    r"(?i)astral\.sh/uv|python-poetry|rustup|nodesource|get-pip|m(?:ini|icro)\.?(?:conda|forge|mamba)|git-lfs"
)
# These decide nothing about the packages, or are read elsewhere.
_FOLLOWED = "system python target prefix no-config group no-sources frozen no-dev no-sync"
_OF_VARIABLES = {
    "INDEX_URL": "index-url", "DEFAULT_INDEX": "index-url", "EXTRA_INDEX_URL": "extra-index-url", "INDEX": "index",
    "FIND_LINKS": "find-links", "CONSTRAINT": "constraint", "OVERRIDE": "override", "PRE": "pre", "NO_DEPS": "no-deps",
    "INDEX_STRATEGY": "index-strategy", "TORCH_BACKEND": "torch-backend", "PRERELEASE": "prerelease",
    "EXCLUDE_NEWER": "exclude-newer", "RESOLUTION": "resolution", "NO_INDEX": "no-index", "FROZEN": "frozen",
    "NO_DEV": "no-dev", "NO_SYNC": "no-sync",
}  # fmt: skip
_PYTHON_VERSION = re.compile(r"(?:python)?(3\.\d+)[.\d]*")
_SYSTEM = re.compile(r"/usr(?:/local)?|.*/(?:\.local|(?:mini|ana)?conda3?|miniforge3?)|")


@dataclass
class Session:
    """One machine or build stage, as its commands leave it."""

    files: Files
    # The file on this machine that a path there stands for.
    find: Locate = lambda _: None
    folder: str = "/"
    variables: dict[str, str] = field(default_factory=dict)
    installs: list[Install] = field(default_factory=list)
    python: Python | None = None
    environments: list[str] = field(default_factory=list)
    # What `pip config set` has stored, as variables.
    configured: dict[str, str] = field(default_factory=dict)
    depth: int = 0

    def run(self, text: str, at: Position, shares_variables: bool = False) -> None:
        outer, self.depth = (self.folder, self.variables), self.depth + 1
        self.variables = self.variables if shares_variables else dict(self.variables)
        for command in Shell(self.variables).commands(text, at):
            self.carry_out(command)
        self.depth -= 1
        if not shares_variables:
            self.folder, self.variables = outer

    def carry_out(self, command: Command) -> None:
        count = len(self.installs)
        is_understood = self.depth < _DEEPEST_SCRIPT and self._dispatch(command)
        shown = shortened(" ".join(word.written for word in command.words), 80)
        if not is_understood:
            self._pass_over(command, f"doctor cannot tell whether `{shown}` installs anything.")
        elif self.installs[count:] and not command.is_certain:
            del self.installs[count:]
            self._pass_over(command, f"`{shown}` runs under a condition that the files do not decide.")
        if len(self.installs) > _MOST_INSTALLS:
            raise ValueError(f"it has more than {_MOST_INSTALLS} install commands")

    def locate(self, name: str) -> Path | None:
        return self.find(self.path(name))

    def path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, name))

    def environment_of(self, program: str, variables: dict[str, str]) -> str:
        """The environment that this program belongs to. Empty for the system's."""
        if "/" in program:
            return _environment(self.path(program + "/../.."))
        on_path = (_environment(self.path(each + "/..")) for each in variables.get("PATH", "").split(":"))
        return next((each for each in on_path if each in self.environments), "")

    def _pass_over(self, command: Command, why: str) -> None:
        self.installs.append(Install())
        self.installs[-1].pass_over(command.words[0].at, why)

    def _dispatch(self, command: Command) -> bool:
        program, *texts = (word.text for word in command.words)
        name, rest = posixpath.basename(program), command.words[1:]
        if name in ("sudo", "env", "exec", "time", "nohup") and rest:
            own = [text for text in texts if re.match(r"\w+=|-", text)]
            count = next((index for index, text in enumerate(texts) if text not in own), len(texts))
            variables = command.variables | dict(text.partition("=")[::2] for text in texts[:count])
            return not rest[count:] or self._dispatch(
                replace(command, words=rest[count:], variables=variables)
            )
        if name in ("cd", "pushd"):
            self.folder = self.path(texts[-1] if texts else "/")
        elif name in ("source", ".") and texts and texts[0].endswith("activate"):
            self._activate(_named(texts[1]) if texts[1:] else _environment(self.path(texts[0] + "/../..")))
        elif name in ("sh", "bash", "source", ".") or name.endswith(".sh"):
            return self._script(command, command.words if name.endswith(".sh") else rest)
        elif re.fullmatch(r"python[\d.]*", name):
            return self._python(command, texts)
        elif re.fullmatch(r"pip[\d.]*", name):
            return self._pip(command, list(PIP.parse(rest)), "PIP_")
        elif name in ("uv", "poetry"):
            return self._uv(command, list((UV if name == "uv" else POETRY).parse(rest)), name)
        elif name in ("conda", "mamba", "micromamba"):
            return self._conda(command, list(CONDA.parse(rest)))
        elif name == "virtualenv" and texts:
            self.environments.append(self.path(texts[-1]))
        elif name == "sed":
            return not re.search(r"requirements|constraints|pyproject|setup\.", " ".join(texts))
        else:
            return bool(_HARMLESS.fullmatch(name))
        return True

    def _activate(self, environment: str) -> None:
        self.environments.append(environment)
        self.variables["PATH"] = f"{environment}/bin:{self.variables.get('PATH', '')}"

    def _script(self, command: Command, words: list[Word]) -> bool:
        for flag, word in pairwise(words):
            if re.fullmatch(r"-[a-z]*c", flag.text):
                self.run(word.text, word.at)
                return True
        name = next((word.text for word in words if not word.text.startswith("-")), "")
        if name and (path := self.locate(name)) and path.is_file():
            self.run(self.files.text(path), Position(path, 1), command.words[0].text in ("source", "."))
            return True
        return bool(_TOOL_INSTALLER.search(command.fed_by + name) or re.search(r"rc$|profile", name))

    def _python(self, command: Command, texts: list[str]) -> bool:
        program, words = command.words[0], command.words[1:]
        at = next((index for index, text in enumerate(texts) if text.startswith("-m")), None)
        if at is not None and (own := [texts[at][2:], *texts[at + 1 :]])[-1]:
            module, rest = (own[0], words[at + 1 :]) if own[0] else (own[1], words[at + 2 :])
            if module in ("pip", "venv", "virtualenv") and (
                found := re.search(r"python(3\.\d+)", program.text)
            ):
                self.python = Python(program.at.file, program.at.number, found[1])
            if module in ("pip", "uv", "poetry", "venv", "virtualenv"):
                tool = posixpath.join(posixpath.dirname(program.text), module.replace("venv", "virtualenv"))
                return self._dispatch(replace(command, words=[program._replace(text=tool), *rest]))
        elif texts[:1] == ["setup.py"] and {"install", "develop"} & set(texts):
            here = [Argument("", text, program._replace(written=".")) for text in ("install", ".")]
            return self._pip(command, here, "PIP_")
        script = next((text for text in texts if text.endswith(".py")), None)
        if _TOOL_INSTALLER.search(command.fed_by + (script or "")):
            return True
        path = self.locate(script) if script else None
        code = self.files.text(path) if path and path.is_file() else "pip" if script else " ".join(texts)
        return not (command.fed_by or re.search(r"\bpip|\buv\b|install", code))

    def _options(self, command: Command, prefix: str) -> list[Argument]:
        variables, word = self.configured | command.variables, command.words[0]
        return [
            Argument(option, value, word)
            for name, option in _OF_VARIABLES.items()
            for value in variables.get(prefix + name, "").split()
            if value.lower() not in ("0", "false", "no")
        ]

    def _pip(self, command: Command, arguments: list[Argument], prefix: str) -> bool:
        plain = [each for each in arguments if not each.option]
        verb, values = plain[0].value if plain else "", [each.value for each in plain[1:]]
        given = {each.option: each.value for each in arguments}
        if verb == "config":
            if values[:1] == ["set"] and len(values) == 3:
                self.configured["PIP_" + values[1].partition(".")[2].upper().replace("-", "_")] = values[2]
            return True
        if verb not in ("install", "uninstall", "sync") or "dry-run" in given:
            return verb != "compile" and UNKNOWN not in verb
        install = Install(is_exact=verb == "sync", is_uv=prefix == "UV_")
        install.environment = self._target(command, given, install.is_uv)
        self.installs.append(install)
        if verb == "uninstall":
            install.removes = values
            return "requirement" not in given
        if install.is_uv:
            install.settings["index-strategy"] = "first-index"
            if (own := self.locate("uv.toml") or self.locate("pyproject.toml")) and "no-config" not in given:
                uv_settings.add_settings(self.files, own.parent, install, is_uv_pip=True)

        rest = [each for each in (*self._options(command, prefix), *arguments) if each is not plain[0]]
        RequirementsReader(self.files, install, self.locate).read_arguments(
            each._replace(option="requirement") if verb == "sync" and not each.option else each
            for each in rest
            if each.option not in _FOLLOWED.split()
        )
        for group in (each.value for each in arguments if each.option == "group"):
            file, _, name = group.rpartition(":")
            if not (path := self.locate(file or "pyproject.toml")):
                return False
            Package(self.files, path.parent).add_to(install, [], [name])
        read_folders(self.files, install, "uv" if install.is_uv and "no-sources" not in given else "pip")
        return True

    def _target(self, command: Command, given: dict[str, str], is_uv: bool) -> str:
        if folder := given.get("target") or given.get("prefix"):
            return _environment(self.path(folder))
        if "/" in (python := given.get("python", "")):
            return self.environment_of(python, {}) if "/bin/" in python else self.path(python)
        if not is_uv:
            return self.environment_of(command.words[0].text, command.variables)
        beside = (
            self.path(".venv") if self.path(".venv") in self.environments and "system" not in given else ""
        )
        return command.variables.get("VIRTUAL_ENV") or self.environment_of("", command.variables) or beside

    def _uv(self, command: Command, arguments: list[Argument], tool: str) -> bool:
        plain = [each for each in arguments if not each.option]
        verb, word = plain[0].value if plain else "", command.words[0]
        if verb == "run" and plain[1:]:
            arguments = arguments[: arguments.index(plain[1])]
        versions = (each.value for each in arguments if each.option == "python" or verb == "python")
        if version := next(filter(None, map(_PYTHON_VERSION.fullmatch, versions)), None):
            self.python = Python(word.at.file, word.at.number, version[1])
        if verb == "pip":
            return self._pip(command, [each for each in arguments if each is not plain[0]], "UV_")
        if verb == "venv":
            self.environments.append(self.path(plain[1].value if plain[1:] else ".venv"))
        if verb not in (("sync", "run") if tool == "uv" else ("install", "sync")):
            return verb not in ("add", "remove", "update", "run") and UNKNOWN not in verb
        arguments = [each for each in (*self._options(command, "UV_"), *arguments) if each.option]
        given = {each.option: each.value for each in arguments}
        folder = given.get("directory") or given.get("project") or "."
        project = self.locate(f"{folder}/pyproject.toml")
        if not given.keys() & {"no-sync", "no-project"} and (project or verb != "run"):
            if project is None:
                return False
            own = command.variables.get("UV_PROJECT_ENVIRONMENT", f"{folder}/.venv")
            install = Install(is_exact=tool == "uv" and verb == "sync" and "inexact" not in given, is_uv=True)
            install.environment = (
                _environment(self.path(own)) if tool == "uv" else self._target(command, {}, False)
            )
            parts, rest = _parts(arguments)
            pyproject.read(self.files, project.parent, parts, install)
            RequirementsReader(self.files, install, self.locate).read_arguments(rest)
            self.installs.append(install)
            self.environments.append(install.environment)
        return verb != "run" or not {"pip", "with"} & {*given, *(each.value for each in plain)}

    def _conda(self, command: Command, arguments: list[Argument]) -> bool:
        plain = [each for each in arguments if not each.option]
        verb, *words = [each for each in plain if each.value != "env"] or [Argument("", "", command.words[0])]
        given = {each.option: each.value for each in arguments}
        named = given.get("name") or given.get("prefix")
        if verb.value == "activate" and words:
            self._activate(_named(words[0].value))
        elif verb.value == "run" and words:
            outer, self.variables = self.variables, dict(self.variables)
            self._activate(_named(named or "base"))
            inner = command.words[command.words.index(words[0].word) :]
            is_understood = self._dispatch(replace(command, words=inner, variables=self.variables))
            self.variables = outer
            return is_understood
        elif verb.value in ("create", "install", "update"):
            path = self.locate(given["file"]) if "file" in given else None
            if "?" in given or ("file" in given and not (path and path.suffix in (".yml", ".yaml"))):
                return False
            if path:
                declared = conda.read(self.files, path, self.locate)
                installs, python = declared.installs, declared.python
                named = named or conda.document_in(self.files, path).get("name")
            else:
                channels = [each.value for each in arguments if each.option == "channel"]
                install, python = conda.install_of([(each.value, each.word.at) for each in words], channels)
                installs = [install]
            environment = _named(str(named)) if named else self.environment_of("", command.variables)
            self.installs += [replace(each, environment=environment) for each in installs]
            self.environments.append(environment)
            self.python = python or self.python
        return True


def _parts(arguments: list[Argument]) -> tuple[pyproject.Parts, list[Argument]]:
    """With the arguments that select no part."""
    parts, rest = pyproject.Parts(), []
    lists = {
        "extra": parts.extras, "group": parts.groups, "with": parts.groups, "no-group": parts.without_groups,
        "without": parts.without_groups, "no-extra": parts.without_extras, "package": parts.members,
    }  # fmt: skip
    for argument in arguments:
        option, names = argument.option, re.findall(r"[^\s,]+", argument.value)
        if option in lists:
            lists[option] += names
        elif option in ("all-extras", "all-groups", "all-packages"):
            setattr(parts, option.replace("-packages", "-members").replace("-", "_"), True)
        elif option == "no-dev":
            parts.without_groups.append("dev")
        elif option in ("only", "only-group", "only-dev", "no-default-groups"):
            parts.default_groups = False
            parts.groups += ["dev"] if option == "only-dev" else names
            parts.without_groups += [] if "main" in names or option == "no-default-groups" else ["main"]
        elif option in ("frozen", "locked"):
            parts.is_frozen = True
        elif option not in ("directory", "project", "python", "inexact", "exact", "active", "no-sync"):
            rest.append(argument)
    return parts, rest


def _named(name: str) -> str:
    return _environment(name) if "/" in name else "" if name == "base" else f"/opt/conda/envs/{name}"


def _environment(folder: str) -> str:
    """conda's folder has many names, and each of its environments has one."""
    return "" if _SYSTEM.fullmatch(folder) else re.sub(r".*/envs/", "/opt/conda/envs/", folder)


def chosen(session: Session, started: str | None = None) -> list[Install]:
    """The installs into the environment that is started, or else into the last one that matters."""
    filled = [each for each in session.installs if not each.is_empty]
    likely = [each for each in filled if each.environment == started and started]
    likely = likely or [each for each in filled if each.torch_lines or each.lock] or filled
    environment = likely[-1].environment if likely else ""
    return [
        each
        for each in session.installs
        if each.environment == environment or (each.is_empty and each.unread)
    ]
