"""Packages that cannot be imported whatever the GPU: their files are gone, or they were built for NumPy 1."""

from __future__ import annotations

import os

from doctor.remote.formats import binaries
from doctor.remote.linking.libraries import files_of, is_runtime, modules_of, recorded
from doctor.remote.runtime.facts import Facts
from doctor.remote.system import native
from doctor.remote.system.packages import find

_MOST_MODULES_READ = 6
# From NumPy 1's C header, and from its definitions for Cython.
_NUMPY_1 = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray failed to import")
# People delete these from images on purpose.
_NEVER_IMPORTED = ("test", "example", "doc", "bench", "include", "sample")


def collect(facts: Facts, table: Facts) -> Facts:
    numpy = find(facts, "numpy")
    has_numpy_2 = numpy and not numpy["version"].startswith(("0.", "1."))
    for package in facts["packages"]:
        if is_runtime(package) or not package["record"].endswith("-info"):
            continue
        if gone := _gone(package, package["name"] in table or package.get("gpu_interface") == "cuda"):
            package["gone"] = gone[:20]
        # torch goes on without NumPy, and its version says which one it needs.
        if has_numpy_2 and package is not numpy and package["name"] != "torch":
            package["numpy_1_module"] = _for_numpy_1(package)
    return {}


def _gone(package: Facts, is_thorough: bool) -> list[str]:
    """Its main module; of a GPU package, also the modules directly under that."""
    record, location = recorded(package), package["location"]
    if not record or package["editable"] or package["installer"] == "conda":
        return []
    top = "".join(modules_of(package)[:1])
    folders = [
        folder
        for folder in record.folders
        if folder == top or (is_thorough and folder.rpartition("/")[0] == top)
        if folder == top or not folder.rpartition("/")[2].lstrip("_").startswith(_NEVER_IMPORTED)
    ]
    inits = [f"{folder}/__init__.py" for folder in sorted(folders, key=len)]
    gone = [path for path in inits if _is_gone(f"{location}/{path}") and _is_gone(f"{location}/{path}c")]
    libraries = [path for path in record.libraries if path.startswith(f"{top}/")]
    lost = {library["path"] for library in package.get("libraries", ()) if library.get("error")}
    if libraries and lost.issuperset(libraries):
        gone += [path for path in libraries if binaries.read(f"{location}/{path}").is_gone]
    return gone


def _is_gone(path: str) -> bool:
    """Not merely closed to this user."""
    try:
        os.lstat(native.whole(path))
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def _for_numpy_1(package: Facts) -> str | None:
    """A module imports NumPy's C interface by name. One that also works with NumPy 2 holds the new name too."""
    lines = [line for line in package["requires"] if line[:5].lower() == "numpy" and "extra" not in line]
    if not lines or any(">=2" in line.replace(" ", "") and ";" not in line for line in lines):
        return None
    modules = [path for path in files_of(package) if not os.path.basename(path).startswith("lib")]
    # The largest are the likeliest to handle arrays, and the one library of a package may be all there is.
    for path in sorted(modules, key=lambda path: -binaries.read(path).size)[:_MOST_MODULES_READ]:
        has_old_name = False
        for block in binaries.constants(path):
            if b"numpy._core" in block:
                return None
            has_old_name = has_old_name or any(name in block for name in _NUMPY_1)
        if has_old_name:
            return native.slashed(os.path.relpath(path, package["location"]))
    return None
