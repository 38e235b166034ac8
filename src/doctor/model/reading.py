"""Opens the files that people give to doctor, however they are compressed or encoded."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedReader, IncrementalNewlineDecoder
from itertools import chain
from typing import cast

from doctor.model.errors import UsageError
from doctor.model.text import byte_size

_BLOCK = 2**20
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


class DamagedError(UsageError):
    """The compressed data ends early or makes no sense."""


@contextmanager
def opened(path: str, title: str) -> Iterator[BufferedReader]:
    """Decompressed. `-` is standard input, and `title` is what an error calls the file."""
    from xopen import xopen

    if path == "-" and sys.stdin is None:
        raise UsageError("Standard input is closed, so there is nothing to read.")
    try:
        # Opened here, so that the content decides the format and the file's name does not.
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            yield cast(BufferedReader, xopen(file, "rb", threads=0))
    except OSError as error:
        raise UsageError(f"Cannot read {title}: {error.strerror or error}.") from error


def blocks(file: BufferedReader, size: int, title: str) -> Iterator[bytes]:
    try:
        # read1 hands over what precedes a damaged part; read would drop it.
        while block := file.read1(size):
            yield block
    except Exception as error:
        # Each decompressor has errors of its own.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise DamagedError(f"Cannot read {title}: its compressed data is damaged or incomplete.") from error


def encoding_of(sample: bytes, *code_pages: str) -> str:
    """The one place that tells how the bytes of a person's file are text."""
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=[*_UNICODE, *code_pages], preemptive_behaviour=False)
    # They are ranked by how much like prose they read, which says nothing of a file of URLs and hashes.
    return min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="utf_8")


def read_text(path: str, title: str, limit: int) -> str:
    """A whole file of at most `limit` bytes, without the invisible characters that editors and web pages add."""
    with opened(path, title) as file:
        rest, sample, size, text = blocks(file, _BLOCK, title), b"", 0, ""
        while len(sample) < _BLOCK and (block := next(rest, b"")):
            sample += block
        decoder = codecs.getincrementaldecoder(encoding_of(sample[:_BLOCK], "cp1252"))("replace")
        lines = IncrementalNewlineDecoder(decoder, translate=True)
        for block in chain([sample], rest, [b""]):
            if (size := size + len(block)) > limit:
                raise UsageError(f"Cannot read {title}: it is larger than {byte_size(limit)}.")
            part = lines.decode(block, not block)
            # CPython extends the text in place, so a large file is in memory once.
            text += part.replace("\ufeff", "").replace("\xa0", " ").replace("\u200b", "")
    return text
