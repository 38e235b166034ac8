"""Compiles each source only once for all checks, and writes no bytecode into the environment. uv installs none."""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash
from typing import Any


def keep_in(folder: str) -> None:
    """Bytecode that lies beside a source is still used. The rest is found by the source's content."""
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        # Another loader may rewrite the code.
        if type(loader) is not SourceFileLoader or options or not sys.dont_write_bytecode:
            return compile_source(loader, data, path, *more, **options)
        # The hash also depends on Python's version.
        file = os.path.join(folder, f"{source_hash(data).hex()}-{len(data)}-{sys.flags.optimize}")
        with contextlib.suppress(OSError, EOFError, ValueError), open(file, "rb") as kept:
            code = marshal.loads(kept.read())
            sys.modules["_imp"]._fix_co_filename(code, os.fspath(path))
            return code
        code = compile_source(loader, data, path, *more)
        with contextlib.suppress(OSError):
            with open(f"{file}.{os.getpid()}", "wb") as new:
                marshal.dump(code, new)
            os.replace(new.name, file)
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]
