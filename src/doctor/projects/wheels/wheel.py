"""One wheel, of which only the wanted files are fetched."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from doctor.projects.resolving import Pin
from doctor.projects.wheels.ranges import RangeFile
from doctor.repair.wheels.client import Client, UnreadableError, local_path

_LIBRARY = re.compile(r"\.so(?:\.[0-9.]+)?$")
_LARGEST_HEADER = 2**21
# The list of files is read whole. torch's takes 1.3 MB.
_LARGEST_LIST = 2**25
_OF_A_DAMAGED_FILE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError)


class _Limited(io.RawIOBase):
    """A damaged zip file can claim a list of any size."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file, self.count = file, 0
        vars(self).update(seek=file.seek, tell=file.tell, seekable=file.seekable)

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _LARGEST_LIST:
            raise zipfile.BadZipFile("its list of files is too large")
        data = self._file.read(-1 if size is None else size) or b""
        self.count += len(data)
        return data


class Wheel:
    def __init__(self, pin: Pin, client: Client, folder: Path) -> None:
        """`folder` is its own, for what it fetches."""
        assert pin.url
        self.pin, self.name, self._folder = pin, pin.name, folder
        with self._reading():
            is_here = pin.url.startswith("file:")
            file = io.FileIO(local_path(pin.url)) if is_here else RangeFile(client, pin.url, pin.size)
            self.size = file.seek(0, io.SEEK_END)
            self._file = _Limited(file)
            self._archive = zipfile.ZipFile(self._file)
        self._members = members = {
            re.sub(r"^[^/]+\.data/(?:plat|pure)lib/", "", info.filename): info
            for info in self._archive.infolist()
            if not re.search(r"^/|^$|/$|(?:^|/)\.\.?(?:/|$)|[\\\0\n,:]", info.filename)
        }
        self.files = members.keys()
        self.libraries = [path for path in members if _LIBRARY.search(path)]
        metadata = next((path for path in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)), None)
        if metadata is None:
            raise UnreadableError(f"The wheel of {self.name} cannot be read: it has no METADATA.")
        self.record, self.metadata = metadata.partition("/")[0], b""
        for block in self.blocks(metadata, 2**13, _LARGEST_HEADER):
            self.metadata, end, _ = (self.metadata + block.replace(b"\r", b"")).partition(b"\n\n")
            if end:
                break

    @cached_property
    def requires(self) -> list[str]:
        return re.findall(r"(?m)^Requires-Dist: *(.*)", self.metadata.decode(errors="replace"))

    @property
    def fetched(self) -> int:
        return self._file.count

    def info(self, path: str) -> zipfile.ZipInfo:
        return self._members[path]

    def cost(self, path: str) -> int:
        """Of fetching it, in bytes. A file that is mostly padding would fill the disk all the same."""
        return max(self.info(path).compress_size, self.info(path).file_size // 50)

    def blocks(self, path: str, size: int, limit: int) -> Iterator[bytes]:
        """From its start, and no more than `limit` bytes."""
        with self._reading(), self._archive.open(self._members[path]) as file:
            while limit > 0 and (block := file.read(min(size, limit))):
                limit -= len(block)
                yield block

    def head(self, path: str, limit: int) -> bytes:
        return b"".join(self.blocks(path, 2**17, limit)) if path in self._members else b""

    def extracted(self, path: str) -> Path:
        """Whole, so the caller limits its size. It cannot be run, whatever the wheel says."""
        copy = self.own_file(path)
        if not copy.exists():
            with open(copy, "wb") as file:
                file.writelines(self.blocks(path, 2**22, self.info(path).file_size))
        return copy

    def own_file(self, path: str, suffix: str = "") -> Path:
        self._folder.mkdir(exist_ok=True)
        return self._folder / f"{self.info(path).header_offset}{suffix}"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UnreadableError, *_OF_A_DAMAGED_FILE) as error:
            why = str(error) or "it ends early"
            raise UnreadableError(f"The wheel of {self.name} cannot be read: {why}.") from None
