"""A Python with which uv can resolve source packages, and cannot build one.

With builds turned off, uv passes over every release that has no wheel or needs a package without one, and ends at
versions that no installer would choose. With this Python it chooses the true ones, and says which it cannot read.
"""

import os
import venv
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

# It runs before anything else. Only uv's own question about the interpreter gets past it.
_GUARD = "import os, sys; sys.flags.isolated and 'get_interpreter_info' in ' '.join(sys.orig_argv) or os._exit(1)\n"


def refusing_python() -> str:
    """Use it with --no-build-isolation, so that a build has no other."""
    return os.path.join(_environment().name, "bin/python")


@cache
def _environment() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="doctor-")
    venv.create(folder.name, symlinks=True)
    (site,) = Path(folder.name).glob("lib/*/site-packages")
    (site / "guard.pth").write_text(_GUARD)
    return folder
