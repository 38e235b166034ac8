"""What the file of requirements beside a failing program says about the packages that are not installed."""

import re
from collections.abc import Iterator
from contextlib import suppress

import tomli
from packaging.utils import canonicalize_name

from doctor.knowledge import modules
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack.requirements import Installed, Need


class Declared:
    def __init__(self, path: str, text: str, environment: Environment, day: str = "") -> None:
        """`day` is that of its checkout's last commit."""
        self.path, self.day, self._installed = path, day, Installed(environment)
        self._names_an_index = re.search(
            r"(?m)index-url|find-links|^-[if] |tool\.uv\.(?:index|sources)", text
        )
        lines = list(_lines(path, text))
        self._addresses = [
            line for line in lines if re.search(r"://|^-e\b|^\.|\.whl\b", line) and line[:2] != "--"
        ]
        # The file's lines are read as a package's are, which leaves out options and whatever else is no requirement.
        file = Package(path, "", requires=[line for line in lines if line not in self._addresses])
        self.needs = [need for need in self._installed.needs_in(file) if not need.requirement.url]

    def holder_of(self, module: str) -> Need | None:
        holders = (need for need in self.needs if need.name in _names_for(module))
        return next(filter(self._is_fetched_by_name, holders), None)

    def has_address_for(self, module: str) -> bool:
        """The package then comes from there, and the index's package of that name may be another one."""
        words = set(map(canonicalize_name, re.split(r"[\\/@#=\s]|\.git|-\d", " ".join(self._addresses))))
        return not words.isdisjoint(_names_for(module))

    def absent(self) -> list[str]:
        """Without the GPU stack, whose build must be chosen for the GPU."""
        return [
            _written(need)
            for need in self.needs
            if need.name not in self._installed.versions and self._is_fetched_by_name(need)
            if not ((row := modules.module_named(modules.module_in(need.name) or "")) and row.uses_gpu)
        ]

    def met(self) -> list[Need]:
        return list(filter(self._installed.meets, self.needs))

    def _is_fetched_by_name(self, need: Need) -> bool:
        """Where the file names an index of its own, a name may be private to that index."""
        return not self._names_an_index or modules.module_in(need.name) is not None


def _written(need: Need) -> str:
    extras = f"[{','.join(sorted(need.requirement.extras))}]" if need.requirement.extras else ""
    return f"{need.name}{extras}{need.requirement.specifier}"


def _names_for(module: str) -> set[str]:
    row = modules.module_named(module)
    return {row.package, *row.also} if row else {canonicalize_name(module.partition(".")[0])}


def _lines(path: str, text: str) -> Iterator[str]:
    if path.endswith(".toml"):
        with suppress(tomli.TOMLDecodeError, AttributeError, TypeError):
            yield from map(str, tomli.loads(text).get("project", {}).get("dependencies", []))
    else:
        # As pip reads it: a backslash continues a line only at its end, and elsewhere is part of a path.
        joined = re.sub(r"\\[ \t]*\r?\n", "", re.sub(r"(?m)(?:^|[ \t])#.*", "", text.removeprefix("\ufeff")))
        yield from (re.split(r"\s--hash", line)[0].strip() for line in joined.splitlines())
