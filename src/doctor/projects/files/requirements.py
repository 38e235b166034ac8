"""Requirements files, and the arguments of `pip install`, which share their options."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from doctor.model.errors import UsageError
from doctor.model.text import shortened
from doctor.projects.files.declared import Index, Install, Position, Source
from doctor.projects.files.options import PIP, UNKNOWN, Argument, Word
from doctor.projects.files.texts import Files, joined
from doctor.remote.runtime import secrets

# Where a path that is named lies on this machine. None if nothing is there.
Locate = Callable[[str], Path | None]

_ROLES = {"requirement": "lines", "constraint": "constraints", "override": "overrides"}
_SETTINGS = ("index-strategy", "prerelease", "exclude-newer", "resolution", "torch-backend")
_LONGEST = 8192
_ARCHIVE = r"\.(?:whl|zip|tgz|tar(?:\.\w+)?)"
# An address or a path, perhaps with a name before it, and extras and a marker after it.
_LOCATED = re.compile(
    r"(?:(?P<name>[\w.-]+) *(?P<own>\[[\w., -]*\])? *@ *(?=[\w+]+:|[./$]))?"
    r"(?P<location>.*?)(?P<extras>\[[\w., -]*\])?(?: *;(?P<marker> .*|\w+ *(?:[=<>!~]|in |not ).*))?",
    re.DOTALL,
)


def inside(*folders: Path) -> Locate:
    """Looks for a path in each of these folders in turn."""
    return lambda name: next((path for each in folders if os.path.exists(path := joined(each, name))), None)


class RequirementsReader:
    """Adds to one install. `locate` finds a path from the folder that the installer runs in."""

    def __init__(self, files: Files, install: Install, locate: Locate) -> None:
        self._files, self._install, self._locate = files, install, locate
        # The files that are being read, outermost first, and all that were read.
        self._open: list[Path] = []
        self._seen: set[tuple[str, str]] = set()

    def read_file(self, path: Path, role: str = "lines") -> None:
        if any(map(path.samefile, self._open)):
            raise UsageError(f"{path} includes itself.")
        if (key := (os.path.realpath(path), role)) in self._seen:
            return
        self._seen.add(key)
        self._open.append(path)
        for number, text in _logical_lines(self._files.text(path)):
            self.read_line(text, Position(path, number), role)
        self._open.pop()

    def read_line(self, line: str, at: Position, role: str = "lines") -> None:
        first, options = [*re.split(r"(?:^|\s+)(?=--?[A-Za-z])", line, maxsplit=1), ""][:2]
        try:
            words = [*filter(None, [first]), *shlex.split(options.replace("\\", "/"))]
        except ValueError as error:
            raise UsageError(f"{at.where}: {error}.") from None
        if words[:1] in (["-e"], ["--editable"]) and ";" in options:
            words = options.split(None, 1)
        self.read_arguments(PIP.parse([Word(_expanded(word), at, word) for word in words]), role)

    def read_arguments(self, arguments: Iterable[Argument], role: str = "lines") -> None:
        install = self._install
        for option, value, word in arguments:
            at = word.at
            if option == "?":
                install.pass_over(at, f"doctor does not know the option {shortened(word.written, 80)}.")
            elif UNKNOWN in value:
                shown = f"The value of --{option}" if option else shortened(word.written, 80)
                install.pass_over(at, f"{shown} depends on a variable or a command whose value is not known.")
            elif option in ("", "editable"):
                self.add(value, at, role, word.written, is_editable=bool(option))
            elif option in _ROLES:
                self._include(value, at, role if option == "requirement" else _ROLES[option])
            elif option in ("index-url", "extra-index-url", "index", "find-links"):
                self._add_index(option, value, at)
            elif option == "trusted-host":
                install.settings.setdefault("allow-insecure-host", []).append(value)
            elif option == "exclude-newer-package":
                install.settings.setdefault(option, {}).update([value.partition("=")[::2]])
            elif option in _SETTINGS:
                install.settings[option] = value
            elif option in ("pre", "no-index"):
                install.settings |= {"prerelease": "allow"} if option == "pre" else {"no-index": True}
            elif option == "no-deps":
                install.no_deps = True
            elif option in ("upgrade", "force-reinstall"):
                install.upgrades = True
            elif option in ("hash", "require-hashes"):
                install.has_hashes = True
            else:
                install.pass_over(at, f"doctor does not follow the option --{option} here.")

    def add(
        self, text: str, at: Position, role: str = "lines", written: str = "", is_editable: bool = False
    ) -> None:
        """Adds a requirement, an address or a path."""
        if len(text) > _LONGEST:
            raise UsageError(f"{at.where}: {shortened(text, 80)!r} is too long to be a requirement.")
        parts = _LOCATED.fullmatch(text.strip())
        assert parts
        location, written = parts["location"].strip(), written or text
        is_located = re.match(rf"[.~$]|[^;=<> ]*/|file:|[^=<>]*{_ARCHIVE}$", location)
        if not (parts["name"] or is_located or is_editable):
            self._install.add(at, written, _parsed(text, at), role)
            return
        egg = re.search(r"[#&]egg=([\w.-]+)", location)
        wheel = re.search(r"(?:^|/)([\w.]+)-[^/]+\.whl(?:[?#]|$)", location)
        name = parts["name"] or (egg and egg[1]) or (wheel and wheel[1])
        marker = f" ;{parts['marker']}" if parts["marker"] else ""
        named = _parsed(f"{name or 'unnamed'}{parts['own'] or parts['extras'] or ''}{marker}", at)
        if not self._files.applies(named.marker):
            return
        is_remote = re.match(r"(?!file:)[\w+]+://|git\+", location)
        given = unquote(urlsplit(location).path) if location.startswith("file:") else location
        path = None if is_remote else self._find(given.partition("#")[0], at)
        if wheel and (location.startswith(("http://", "https://")) or (path and path.is_file())):
            named.url = path.resolve().as_uri() if path else location
            self._install.add(at, written, named, role)
        elif role != "lines":
            self._install.pass_over(at, f"Only a build could tell what {shortened(written, 80)} is.")
        else:
            source = Source(at.file, at.number, "folder", str(path.resolve()) if path else location)
            if is_remote or re.search(f"{_ARCHIVE}$", location):
                source.kind = "git" if re.match(r"(?:git|hg|svn|bzr)\b", location) else "archive"
            source.name = canonicalize_name(name) if name else None
            source.extras, source.is_editable = tuple(sorted(named.extras)), is_editable
            self._install.sources.append(source)

    def _find(self, name: str, at: Position) -> Path | None:
        return self._locate(name) or (inside(at.file.parent)(name) if self._open else None)

    def _include(self, name: str, at: Position, role: str) -> None:
        path = inside(at.file.parent)(name) if self._open else self._locate(name)
        if path and path.name in ("pyproject.toml", "setup.py", "setup.cfg"):
            self._install.sources.append(Source(at.file, at.number, "folder", str(path.parent.resolve())))
        elif path and path.is_file():
            self.read_file(path, role)
        elif self._open and "://" not in name:
            raise UsageError(f"{at.where} names {name}, which does not exist.")
        else:
            self._install.pass_over(at, f"It reads {name}, which is not a file of the project.")

    def _add_index(self, option: str, value: str, at: Position) -> None:
        name, url = re.findall(r"(?s)^(?:([\w-]+)=)?(.*)", value)[0]
        if "://" not in url:
            if not (folder := self._find(url, at)):
                self._install.pass_over(at, f"It takes packages from {url}, which is not in the project.")
                return
            url = folder.resolve().as_uri()
        secrets.learn(url)
        index = Index("links" if option == "find-links" else "extra", url, name)
        if option == "index-url":
            index.kind = "default"
            self._install.indexes = [each for each in self._install.indexes if each.kind != "default"]
        self._install.indexes.append(index)


def _parsed(text: str, at: Position) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        why = shortened(str(error).splitlines()[0], 200)
        raise UsageError(f"{at.where}: {shortened(text, 80)!r} is not a requirement. {why}.") from None
    if requirement.url:
        raise UsageError(f"{at.where}: {shortened(text, 80)!r} does not name an address or a path.")
    return requirement


def _expanded(word: str) -> str:
    """As pip does. What a variable puts into an address is most often a token."""

    def value(found: re.Match[str]) -> str:
        if found[1] in os.environ and ("://" in word or "://" in os.environ[found[1]]):
            secrets.learn_value(os.environ[found[1]])
            secrets.learn(os.environ[found[1]])
            # A plain word is otherwise left in paths.
            secrets.known_values()[f"/{os.environ[found[1]]}/"] = f"/{found[0]}/"
        return os.environ.get(found[1], found[0])

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, word)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    first, whole = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(?:^|\s)#.*", "", line).rstrip()
        first, whole = first if whole else number, whole + line.removesuffix("\\")
        if not line.endswith("\\"):
            if whole.strip():
                yield first, whole.strip()
            whole = ""
