"""Changes the versions in a project's files, and leaves the rest of their text as it is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name

from doctor.advice.installing import pip_arguments
from doctor.model.reading import encoding_of
from doctor.model.resolution import Variant
from doctor.model.text import command_line
from doctor.projects.files.declared import Declared, Install, Line
from doctor.projects.files.texts import Files
from doctor.repair.change import NotApplicableError
from doctor.repair.wheels.indexes import PYTORCH_INDEX, index_settings

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass
class Wanted:
    """What the files must come to, on Linux with this CPU and Python."""

    versions: dict[str, str] = field(default_factory=dict)
    # Those that an installer would not choose by itself, and that so need a line.
    pinned: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    cpu: str = "x86_64"
    python: str | None = None

    def applies(self, marker: Any) -> bool:
        return Files(self.cpu).applies(marker, self.python)

    def contradicts(self, line: Line) -> bool:
        version, requirement = self.versions.get(line.name), line.requirement
        if version is None or not self.applies(requirement.marker):
            return False
        return bool(requirement.url) or not requirement.specifier.contains(version, prereleases=True)


class Edits:
    """Each file keeps its encoding, and each line its end."""

    def __init__(self) -> None:
        self.read: dict[Path, bytes] = {}
        self.old: dict[Path, str] = {}
        self.new: dict[Path, str] = {}
        # With the byte order mark, which is no part of the text.
        self._encodings: dict[Path, tuple[str, str]] = {}

    def text(self, path: Path) -> str:
        if path not in self.new:
            data = self.read[path] = path.read_bytes()
            text = data.decode(encoding := encoding_of(data, "cp1252"), "surrogateescape")
            self._encodings[path] = encoding, text[: text.startswith("\ufeff")]
            self.old[path] = self.new[path] = text.removeprefix("\ufeff")
        return self.new[path]

    def set(self, path: Path, text: str) -> None:
        self.text(path)
        self.new[path] = text

    def insert(self, path: Path, after: int | None, line: str) -> None:
        """After the line with that number, or the last."""
        text = self.text(path)
        lines, end = _LINE.findall(text), re.findall(r"\r\n|\r|\n", text + "\n")[0]
        head = "".join(lines[:after])
        head += end if head and head[-1] not in "\r\n" else ""
        tail = "".join(lines[after:]) if after is not None else ""
        self.set(path, head + line + end + tail)

    @property
    def changed(self) -> list[Path]:
        return [path for path in self.new if self.new[path] != self.old[path]]

    def content(self, path: Path) -> bytes:
        encoding, mark = self._encodings[path]
        return (mark + self.new[path]).encode(encoding, "surrogateescape")

    def files(self, cpu: str) -> Files:
        """The project as it would be."""
        files = Files(cpu)
        for path in self.changed:
            files.stand_in(path, re.sub(r"\r\n?", "\n", self.new[path]))
        return files


def edit(declared: Declared, wanted: Wanted) -> Edits:
    edits, installs = Edits(), [each for each in declared.installs if not each.is_empty]
    lines = [line for line in declared.lines if line.file.suffix != ".lock"]
    if not installs:
        raise NotApplicableError(f"{declared.file} installs nothing that doctor can change.")
    last = next((each for each in reversed(installs) if each.project), installs[0])
    if declared.base is not None and not installs[-1].project:
        _dockerfile(declared, installs[-1], wanted, edits)
    else:
        if any(each.has_hashes for each in installs):
            raise NotApplicableError(
                f"{declared.file} is made from another file. Change that one, and make it again."
            )
        if stuck := _rewrite(lines, wanted, edits):
            raise NotApplicableError(f"doctor cannot change how {stuck.where} asks for {stuck.name}.")
        named = {
            line.name for each in installs for line in each.lines if wanted.applies(line.requirement.marker)
        }
        new = {name: wanted.versions[name] for name in wanted.pinned if name not in named}
        if declared.file.suffix in (".txt", ".in"):
            _requirements(declared.file, new, wanted, edits)
        elif last.project:
            _pyproject(last.project, last.parts, new, wanted, edits)
        elif new or wanted.variants:
            raise NotApplicableError(f"doctor cannot add a package or an index to {declared.file}.")
    _refuse_new_logins(wanted.variants, edits)
    return edits


def _refuse_new_logins(variants: list[Variant], edits: Edits) -> None:
    """These files get committed, and the diff that is shown hides a login."""
    for login in (found for variant in variants for found in re.findall(r"://[^/\s]+@", variant.url)):
        for path in edits.changed:
            if login in edits.new[path] and login not in edits.old[path]:
                raise NotApplicableError(
                    f"The index's address holds a login, which doctor will not write into {path}. "
                    "Move the login to ~/.netrc."
                )


def _rewrite(lines: Iterable[Line], wanted: Wanted, edits: Edits) -> Line | None:
    """Gives a line that is not written as it is read, such as Poetry's or conda's."""
    stuck = None
    places = {(each.file, each.number, each.column, each.written): each for each in lines}
    # From the end, so that a line that goes does not move the others.
    for line in map(places.__getitem__, sorted(places, reverse=True)):
        number, is_removed = line.number, line.name in wanted.removed and line.file.suffix in (".txt", ".in")
        is_changed = is_removed or line.name in wanted.pinned or wanted.contradicts(line)
        if not (is_changed and wanted.applies(line.requirement.marker)):
            continue
        texts, head = _LINE.findall(edits.text(line.file)), re.split(r"\s*;", line.written)[0].strip()
        pattern = re.compile(rf"(?<![\w/.-]){re.escape(head)}(?![\w/.-])".replace(r"\ ", r"\s"))
        text = "".join(texts[number - 1 : number])
        found = pattern.search(text, line.column) or pattern.search(text)
        if not (found and head) or re.fullmatch(r"pytorch\b.*|[\w.-]+=[^=].*", head):
            stuck = line
            continue
        version, extras = wanted.versions.get(line.name, ""), ",".join(sorted(line.requirement.extras))
        # In a pyproject.toml the variant's index alone chooses it, and other systems have no such build.
        version = version.partition("+")[0] if line.file.suffix == ".toml" else version
        new = f"{line.requirement.name}{f'[{extras}]' if extras else ''}=={version}"
        texts[number - 1] = "" if is_removed else text[: found.start()] + new + text[found.end() :]
        edits.set(line.file, "".join(texts))
    return stuck


def _requirements(path: Path, new: dict[str, str], wanted: Wanted, edits: Edits) -> None:
    for name, version in new.items():
        edits.insert(path, None, f"{name}=={version}")
    for variant in wanted.variants:
        # PyTorch's index for another CUDA would offer a build that pip prefers, or be the only index.
        folder = re.escape(variant.url.rpartition("/")[0])
        edits.set(path, re.sub(rf"{folder}/(?:cu\d+|cpu)\b/?", variant.url, edits.text(path)))
        if variant.url not in edits.text(path):
            lines = [*_LINE.findall(edits.text(path)), ""]
            comments = next(n for n, line in enumerate(lines) if line[:1] != "#")
            edits.insert(path, comments, f"--extra-index-url {variant.url}")
    if "torch" in wanted.versions and not wanted.variants:
        # Any other index may hold the project's own packages.
        roots = "|".join(map(re.escape, filter(None, [PYTORCH_INDEX, index_settings().torch_index])))
        option = re.compile(rf"(?:-i|--(?:extra-)?index-url)[ =]+(?:{roots})/(?:cu\d+|cpu)/?(?:\s|$)")
        edits.set(path, "".join(line for line in _LINE.findall(edits.text(path)) if not option.match(line)))


def _dockerfile(declared: Declared, last: Install, wanted: Wanted, edits: Edits) -> None:
    """Its own lines where that is enough; else one more install after its last, into the same environment."""
    is_plain = not any(
        each.indexes or each.lock or each.has_hashes or each.conda for each in declared.installs
    )
    is_named = {line.name for line in declared.lines} >= set(wanted.pinned)
    if is_plain and is_named and not wanted.variants and not _rewrite(declared.lines, wanted, edits):
        return
    edits.new = dict(edits.old)
    names = dict.fromkeys(
        [*wanted.pinned, *(line.name for line in declared.lines if wanted.contradicts(line))]
    )
    if pins := [f"{name}=={wanted.versions[name]}" for name in names]:
        words = [*_installer(last), *pip_arguments(pins, wanted.variants, last.is_uv)]
        edits.insert(declared.file, declared.last_line, f"RUN {command_line(words)}")


def _installer(install: Install) -> list[str]:
    """The command that installs into the same environment."""
    folder = install.environment
    if "/envs/" in folder:
        return ["conda", "run", "-n", folder.rpartition("/")[2], "pip", "install", "--no-cache-dir"]
    if install.is_uv:
        return ["uv", "pip", "install", f"--python={folder}" if folder else "--system"]
    return [f"{folder}/bin/pip" if folder else "pip", "install", "--no-cache-dir"]


def _pyproject(path: Path, parts: list[str], new: dict[str, str], wanted: Wanted, edits: Edits) -> None:
    text = edits.text(path)
    try:
        document: Any = tomlkit.parse(text)
        if "project" not in document and (new or wanted.variants):
            raise NotApplicableError(f"doctor cannot add a package or an index to {path}.")
        for name, version in new.items():
            document["project"].setdefault("dependencies", []).append(f"{name}=={version.partition('+')[0]}")
        _sources(document, parts, wanted)
    except (AttributeError, TypeError, KeyError, ValueError) as error:
        raise NotApplicableError(f"{path} cannot be edited: {str(error).splitlines()[0]}.") from None
    edits.set(path, tomlkit.dumps(document))


def _sources(document: Any, parts: list[str], wanted: Wanted) -> None:
    """The entries for other platforms, extras and groups stay."""
    uv = document.get("tool", {}).get("uv", {})
    keys = {str(canonicalize_name(key)): key for key in uv.get("sources", {})}
    urls = {index.get("name"): index["url"] for index in uv.get("index", [])}
    for package in sorted(wanted.versions):
        own = uv["sources"][keys[package]] if package in keys else []
        entries = list(own) if isinstance(own, list) else [own]
        ours = [
            entry
            for entry in entries
            if wanted.applies(entry.get("marker"))
            and canonicalize_name(entry.get("extra") or entry.get("group") or "main") in ("main", *parts)
        ]
        variant = next((each for each in wanted.variants if package in each.packages), None)
        # An index of the project's own may hold the new version too.
        gone = [
            e for e in ours if variant or re.search(r"/(?:cu\d+|cpu)/?$|^$", urls.get(e.get("index"), ""))
        ]
        if not (gone or variant):
            continue
        entries = [entry for entry in entries if entry not in gone]
        uv = document.setdefault("tool", tomlkit.table(True)).setdefault("uv", tomlkit.table(True))
        if variant:
            name = next((name for name, url in urls.items() if name and url == variant.url), None)
            if name is None:
                urls[name := variant.name] = variant.url
                uv.setdefault("index", tomlkit.aot()).append(
                    {"name": name, "url": variant.url, "explicit": True}
                )
            for old in gone or [{}]:
                entries.append(source := tomlkit.inline_table())
                source.update({key: old[key] for key in ("extra", "group") if key in old})
                source.update(index=name, marker=old.get("marker", "sys_platform == 'linux'"))
        sources = uv.setdefault("sources", tomlkit.table())
        if entries:
            array = tomlkit.array()
            array.extend(entries)
            sources[keys.get(package, package)] = array if entries[1:] else entries[0]
        else:
            del sources[keys[package]]
