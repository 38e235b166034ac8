"""Runs doctor's own Python in a throw-away container whose image has none."""

import os
import sys
import sysconfig
from collections.abc import Sequence

from doctor.model.errors import TransportError
from doctor.places.docker.handle import Mount
from doctor.remote.formats.elf import ElfError
from doctor.remote.linking.loader import Process
from doctor.transport.container import ImageTransport

_ROOT = "/.doctor-python"


class _WithPython(ImageTransport):
    def __init__(self, image: ImageTransport, flags: Sequence[str], python: list[str]) -> None:
        super().__init__(image.parent, image.program, image.image, (), [*image.flags, *flags], image.name)
        self._python = python


def with_own_python(image: ImageTransport) -> ImageTransport:
    """Only the interpreter, its libraries and its loader are mounted, read-only. The engine must be this machine's."""
    python, library = os.path.realpath(sys.executable), sysconfig.get_path("stdlib")
    try:
        loaded = Process(python, os.environ).loaded
        with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
            mapped = {line.split(maxsplit=5)[-1].strip() for line in maps}
    except (OSError, ElfError) as error:
        raise TransportError(f"doctor's own Python cannot run in a container: {error}") from error
    loader = next((path for path in mapped if os.path.basename(path).startswith("ld-")), None)
    if loader is None:
        raise TransportError("doctor's own Python has no loader to take into a container.")
    inner_library = f"{sys.platlibdir}/{os.path.basename(library)}"
    sources = {"bin/python3": python, inner_library: library, "loader": loader}
    sources |= {f"linked/{name}": each.path for name, each in loaded.items() if "/" not in name}
    mounts = (Mount(f"{_ROOT}/{inside}", "bind", os.path.realpath(path)) for inside, path in sources.items())
    command = [f"{_ROOT}/loader", "--library-path", f"{_ROOT}/linked", f"{_ROOT}/bin/python3"]
    return _WithPython(image, [mount.flag(image.program, writing=False) for mount in mounts], command)
