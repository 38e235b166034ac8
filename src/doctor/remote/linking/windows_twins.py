"""Packages that bring different copies of one DLL. In a process, a name leads to the copy that was loaded first."""

from __future__ import annotations

from doctor.remote.linking.link_check import shortest
from doctor.remote.linking.windows_loader import Dll
from doctor.remote.runtime.facts import Facts

# It ends the program when it finds a second copy of itself.
_OPENMP = "libiomp5md.dll"


class Twins:
    def __init__(self, listers: dict[str, str]) -> None:
        """`listers` gives the package of each path, in lower case."""
        self._listers = listers
        self._loaded: dict[str, list[Dll]] = {}
        self._openmp: dict[str, str] = {}
        self._found: dict[tuple[str, str], Facts] = {}
        # Those that tell OpenMP to go on all the same.
        self.tolerant: set[str] = set()

    def note(self, package: str, added: list[Dll]) -> None:
        own = [dll for dll in added if self._listers.get(dll.path.lower()) == package]
        self._loaded.setdefault(package, []).extend(own)
        self.note_openmp(package, next((dll.path for dll in own if dll.name.lower() == _OPENMP), None))

    def note_openmp(self, package: str, path: str | None) -> None:
        if path and path not in self._openmp.values():
            self._openmp[package] = path

    def note_clash(
        self, package: str, user: Dll, provider: Dll, lacking: list[bytes], is_certain: bool = True
    ) -> bool:
        """Whether `provider` is another package's copy of a DLL that this one brings too."""
        other, name = self._listers.get(provider.path.lower(), package), provider.name.lower()
        own = [path for path, by in self._listers.items() if by == package and path.endswith(f"/{name}")]
        if other == package or not own:
            return False
        twin = _twin(provider.name, package, own[0], other, provider.path)
        twin.update(lacks=shortest(lacking), needed_by=user.path, is_certain=is_certain)
        self._found.setdefault((package, name), twin)
        return True

    def found(self) -> list[Facts]:
        copies: dict[str, list[Dll]] = {}
        for dll in dict.fromkeys(dll for own in self._loaded.values() for dll in own):
            copies.setdefault(dll.name.lower(), []).append(dll)
        for package, own in self._loaded.items():
            for user, name in ((dll, needed) for dll in own for needed in dll.needed):
                for other in copies.get(name.lower(), ()):
                    if other not in own and (lacking := other.lacks(user.imports(name))):
                        self.note_clash(package, user, other, lacking, is_certain=False)
        first, *others = [each for each in self._openmp.items() if each[0] not in self.tolerant] or [("", "")]
        for package, path in others:
            self._found.setdefault((package, _OPENMP), _twin(_OPENMP, package, path, *first))
        return list(self._found.values())


def _twin(name: str, package: str, path: str, other: str, other_path: str) -> Facts:
    return {"name": name, "package": package, "path": path, "other": other, "other_path": other_path}
