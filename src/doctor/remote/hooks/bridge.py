"""Gives a module the names that have moved out of it, and stands in for the module if that is gone too."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Bridge:
    def __init__(self, module: str, names: dict[str, str]) -> None:
        self.module, self.names = module, names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.module:
            return None
        from importlib.machinery import ModuleSpec, PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            loader: Any = self
            return ModuleSpec(name, loader)
        load = spec.loader.exec_module

        def load_and_add(module: Any) -> None:
            load(module)
            self.exec_module(module)

        spec.loader.exec_module = load_and_add
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        from importlib import import_module

        for old, new in self.names.items():
            holder, _, name = new.partition(":")
            found = getattr(import_module(holder), name) if name else import_module(holder)
            for key, value in (vars(found) if old == "*" else {old: found}).items():
                if not key.startswith("__"):
                    vars(module).setdefault(key, value)


def run(site: str, module: str, names: dict[str, str]) -> None:
    sys.meta_path.insert(0, Bridge(module, names))
