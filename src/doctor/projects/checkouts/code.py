"""How a checkout is started, and what each start needs of packages that are not its own."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from doctor.knowledge.modules import distribution_of, module_named
from doctor.projects.checkouts.dates import files_in
from doctor.projects.checkouts.uses import Use, Uses, uses_in
from doctor.projects.files import readme
from doctor.projects.files.declared import Declared
from doctor.projects.files.texts import Files

_MOST_ENTRIES = 6
# Among the folders that Python looks in, it stands for those that the code adds.
_ANYWHERE = Path("/dev/null")
_LIKELY = re.compile(r"app|main|server|webui|demo|infer|run|generate|predict|sample|txt2")
_NO_ENTRY = re.compile(
    r"setup|conf|conftest|noxfile|hubconf|_.*|test.*|.*(?:install|download|convert|prepare).*"
)


@dataclass
class Entry:
    file: Path
    # What follows `python`, or a command that the package installs.
    words: list[str]
    is_command: bool = False
    is_library: bool = False
    needs: list[Use] = field(default_factory=list)
    # What it uses only on some paths, and its files that could not be read.
    may_need: list[Use] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    # The modules of its own packages that have no Python file, each with the path that a build would give it.
    unbuilt: dict[Use, Path] = field(default_factory=dict)
    # The folder of the checkout that it imports from, and that Python does not look in by itself.
    path: Path | None = None


class Code:
    def __init__(self, folder: Path, top: Path | None = None) -> None:
        """`top` is the checkout, where the project lies in a subfolder of it."""
        self.folder, self.top = folder, top or folder
        self._uses: dict[Path, Uses | None] = {}
        self._roots = [folder, folder / "src", folder / "python"]

    @classmethod
    def of(cls, declared: Declared) -> "Code":
        """Nothing is parsed until it is asked for."""
        folder = declared.folder.absolute()
        top = (folder.parent if folder.name in ("requirements", "docker") else folder).resolve()
        return cls(declared.home.resolve() if declared.home else top, top)

    @cached_property
    def entries(self) -> list[Entry]:
        """The likeliest first."""
        named, libraries = [*self._commands(), *self._in_readme()], list(self._libraries())
        found: dict[Path, Entry] = {}
        for entry in (*(named or self._scripts(bool(libraries))), *libraries):
            found.setdefault(entry.file, entry)
        entries = list(map(self._traced, sorted(found.values(), key=_rank)[: 3 * _MOST_ENTRIES]))
        return sorted(entries, key=_weakness)[:_MOST_ENTRIES]

    @property
    def distributions(self) -> list[str]:
        """Those that a sourced table names for the modules that it needs."""
        names = (distribution_of(str(use)) for entry in self.entries for use in entry.needs)
        return list(dict.fromkeys(filter(None, names)))

    def _commands(self) -> Iterator[Entry]:
        files = Files()
        document = files.table(self.folder / "pyproject.toml")
        tables = (document.get("project", {}), document.get("tool", {}).get("poetry", {}))
        commands = [pair for table in tables for pair in table.get("scripts", {}).items()]
        for path in filter(Path.is_file, (self.folder / "setup.py", self.folder / "setup.cfg")):
            commands += re.findall(
                r"([\w-]+) *= *([\w.]+):\w+", files.text(path).partition("console_scripts")[2]
            )
        for name, target in commands:
            if file := self._file_of(str(target).partition(":")[0], self._roots):
                yield Entry(file, [name], is_command=True)

    def _in_readme(self) -> Iterator[Entry]:
        for folder in dict.fromkeys([self.folder, self.top]):
            for words in readme.starts(Files(), folder):
                if words[0] == "-m":
                    modules = (f"{words[1]}.__main__", words[1])
                    if file := next(filter(None, (self._file_of(m, self._roots) for m in modules)), None):
                        yield Entry(file, words)
                    continue
                for file in (self.folder / words[0], folder / words[0]):
                    if file in self._python_files and not _NO_ENTRY.fullmatch(file.stem):
                        yield Entry(file, [str(file.relative_to(self.folder))])

    def _libraries(self) -> Iterator[Entry]:
        if (self.folder / "__init__.py").is_file() and self.folder.parent.name == "custom_nodes":
            yield Entry(self.folder / "__init__.py", [], is_library=True)
        elif any((self.folder / name).is_file() for name in ("setup.py", "pyproject.toml")):
            for file in sorted(path for root in self._roots for path in root.glob("*/__init__.py")):
                if not re.fullmatch(r"tests?|docs|examples|scripts|tools|benchmarks?", file.parent.name):
                    yield Entry(file, ["-c", f"import {file.parent.name}"], is_library=True)

    def _scripts(self, has_library: bool) -> list[Entry]:
        paths = [each for each in self._python_files if not _NO_ENTRY.fullmatch(each.stem)]
        near = [each for each in paths if each.parent == self.folder]
        inner = (each for each in paths if each.parent.parent == self.folder)
        near = near or [each for each in inner if not _NO_ENTRY.fullmatch(each.parent.name)]
        programs = [
            each for each in near if _LIKELY.search(each.stem) or (self._read(each) or Uses()).is_program
        ]
        chosen = programs if programs or has_library else near
        return [Entry(each, [str(each.relative_to(self.folder))]) for each in chosen]

    def _traced(self, entry: Entry) -> Entry:
        is_script = entry.words[-1:] == [str(entry.file.relative_to(self.folder))]
        roots = [entry.file.parent, *self._roots] if is_script else self._roots
        above = (each / "__init__.py" for each in entry.file.parents if self.folder in each.parents)
        waiting = [*([] if is_script else filter(Path.is_file, above)), entry.file]
        seen, patched = set(waiting), set[str]()
        usual = entry.file.parent if is_script else self.folder
        if not is_script:
            entry.path = next((root for root in self._roots[1:] if root in entry.file.parents), None)
        for file in waiting:
            if (uses := self._read(file)) is None:
                entry.unread.append(str(file.relative_to(self.folder)))
                continue
            patched |= uses.patched
            every = (*uses.on_import, *uses.on_start, *uses.sometimes)
            if any(str(use).startswith("sys.path") for use in every):
                roots = [*roots, _ANYWHERE]
            is_started = file == entry.file and not entry.is_library
            for use in uses.on_import + (uses.on_start if is_started else []):
                own = self._own_files(use, file, roots)
                if own is None:
                    entry.needs.append(use)
                    continue
                waiting += [each for each in own if each not in seen]
                seen.update(own)
                if own and _ANYWHERE not in roots and use.top and usual not in self._holders.get(use.top, []):
                    holders = (each for each in self._roots if each in self._holders.get(use.top, []))
                    entry.path = entry.path or next(holders, None)
                if own and own[-1].name == "__init__.py":
                    last = use.module.rpartition(".")[2]
                    if last and last not in own[-1].parts and not (own[-1].parent / last).is_dir():
                        entry.unbuilt[use] = own[-1].parent / last
            entry.may_need += [use for use in uses.sometimes if self._own_files(use, file, roots) is None]
        entry.needs = [use for use in dict.fromkeys(entry.needs) if patched.isdisjoint(use.names)]
        entry.may_need = [use for use in dict.fromkeys(entry.may_need) if patched.isdisjoint(use.names)]
        return entry

    def _own_files(self, use: Use, user: Path, roots: list[Path]) -> list[Path] | None:
        """The checkout's files that an import runs. None for a module of another package."""
        module = use.module.lstrip(".")
        if level := len(use.module) - len(module):
            roots = list(user.parents)[level - 1 : level]
        elif not self._file_of(use.top, roots):
            # A plain folder is a package only where no other has its name. So is one that the code puts on the path.
            holders = [each for each in self._holders.get(use.top, []) if each in roots or _ANYWHERE in roots]
            if _is_known(use) or not holders:
                return None
            roots = sorted(holders, key=lambda each: (each not in roots, each not in user.parents))
        parts = [*filter(None, module.split(".")), *use.names[: use.is_imported]]
        files = (self._file_of(".".join(parts[:count]), roots) for count in range(not level, len(parts) + 1))
        return [each for each in files if each and self.folder in each.parents]

    def _file_of(self, module: str, roots: list[Path]) -> Path | None:
        paths = (root.joinpath(*module.split(".")) for root in roots)
        files = (each for path in paths for each in (path / "__init__.py", Path(f"{path}.py")))
        return next(filter(self._python_files.__contains__, files), None)

    def _read(self, file: Path) -> Uses | None:
        if file not in self._uses:
            self._uses[file] = uses_in(file, str(file.relative_to(self.folder)))
        return self._uses[file]

    @cached_property
    def _python_files(self) -> dict[Path, None]:
        return dict.fromkeys(path for path in files_in(self.folder) if path.suffix == ".py")

    @cached_property
    def _holders(self) -> dict[str, list[Path]]:
        """For each name of a module or a folder with code, the folders that hold one."""
        found: dict[str, dict[Path, None]] = {}
        for file in self._python_files:
            for each in (file, *file.parents):
                if each == self.folder:
                    break
                found.setdefault(each.stem, {})[each.parent] = None
        return {name: list(holders) for name, holders in found.items()}


def _rank(entry: Entry) -> tuple[int, int]:
    """A command; a program that runs the model, with the plainest name first; the library; the rest."""
    if entry.is_command or entry.is_library:
        return 2 * entry.is_library, 0
    return (1, len(entry.file.stem)) if _LIKELY.search(entry.file.stem) else (3, 0)


def _weakness(entry: Entry) -> tuple[bool, bool]:
    """A start that needs no GPU package proves little, and one that needs no package proves nothing."""
    tops = {use.top for use in entry.needs} - sys.stdlib_module_names
    return not any((row := module_named(top)) and row.uses_gpu for top in tops), not tops


def _is_known(use: Use) -> bool:
    return bool(distribution_of(str(use))) or use.top in sys.stdlib_module_names
