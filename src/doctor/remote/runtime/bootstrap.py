"""The program given to `python -c`. It reads a bundle of modules from standard input and calls into it.

A bundle is the marshalled tuple (modules, whether to keep bytecode, entry, request), after its length in 8 bytes.
What follows on standard input is left for the entry. A reply is one line: the marker, then JSON.
"""

from __future__ import annotations

import sys

if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit("doctor needs Python 3.8 or later here; this is " + sys.version.split()[0])
# A json.py in the working folder must not be taken for the real one.
if __name__ == "__main__" and sys.path[:1] == [""]:
    del sys.path[0]

import _frozen_importlib_external as importing  # type: ignore[import-not-found,unused-ignore]
import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARKER = "@@doctor@@"
# The exit status at a deadline, as `timeout` has it.
OUT_OF_TIME = 124


class _Keeping(importing.SourceFileLoader):
    """Keeps bytecode beside doctor's own files, as an import would. `-B` keeps that from all other files."""

    def source_to_code(self, data: Any, path: Any, **_: Any) -> Any:  # type: ignore[override]
        code = super().source_to_code(data, path)
        # The header of PEP 552.
        numbers = (0, int(self.path_stats(path)["mtime"]) & 0xFFFFFFFF, len(data))
        header = importing.MAGIC_NUMBER + b"".join(number.to_bytes(4, "little") for number in numbers)
        self.set_data(importing.cache_from_source(path), header + marshal.dumps(code))
        return code


class Bundle:
    """An import finder and loader for modules held in memory.

    For each it has whether it is a package, its source, and on doctor's own machine its file. Python's bytecode of
    that file spares the compiling, which takes longer than the probing.
    """

    def __init__(self, modules: dict[str, tuple[bool, str, str]], keeps_bytecode: bool) -> None:
        self.modules = modules
        self.keeps_bytecode = keeps_bytecode

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in self.modules:
            return None
        return sys.modules["_frozen_importlib"].ModuleSpec(name, self, is_package=self.modules[name][0])

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        _, source, path = self.modules[name]
        loader = _Keeping if self.keeps_bytecode else importing.SourceFileLoader
        try:
            code = loader(name, path).get_code(name) if path else None
        except OSError:
            # Root has stepped down to a user who cannot read the file.
            code = None
        code = code or compile(source, name, "exec", dont_inherit=True)
        # A traceback then reads the same on every target.
        sys.modules["_imp"]._fix_co_filename(code, f"<{name}>")
        exec(code, module.__dict__)

    def get_source(self, name: str) -> str:
        return self.modules[name][1]

    def pack(self, entry: str, request: dict[str, Any]) -> bytes:
        # Version 4 is the newest that Python 3.8 reads.
        data = marshal.dumps((self.modules, self.keeps_bytecode, entry, request), 4)
        return len(data).to_bytes(8, "big") + data


def reply(value: object) -> None:
    import json

    assert sys.__stdout__
    sys.__stdout__.write(f"\n{MARKER}{json.dumps(value)}\n")
    sys.__stdout__.flush()


def main() -> None:
    import os

    size = int.from_bytes(sys.stdin.buffer.read(8), "big")
    modules, keeps_bytecode, entry, request = marshal.loads(sys.stdin.buffer.read(size))
    bundle: Any = Bundle(modules, keeps_bytecode)
    sys.meta_path.insert(0, bundle)
    module, function = entry.split(":")
    __import__(module)
    reply(getattr(sys.modules[module], function)(request))
    # A sick driver or a start-up hook's thread can hang the interpreter's shutdown.
    os._exit(0)


if __name__ == "__main__":
    main()
