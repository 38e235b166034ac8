"""Turns a log file, a notebook, a stream or a paste into chunks of UTF-8."""

import codecs
import json
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import field
from io import FileIO
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from doctor.logscan.cleaning import cleaned
from doctor.model import reading
from doctor.model.errors import UsageError
from doctor.model.structs import Struct

# A decompressor drops the block in which it meets damage, so its blocks are small.
_BLOCK = 2**12
_SAMPLE = 2**16
_NOTEBOOK = rb'(?s)(?:\xef\xbb\xbf)?\s*\{.*"(?:cells"\s*:\s*\[|nbformat(?:_minor)?"\s*:)'
_LARGEST_NOTEBOOK = 2**26


class Cells(Struct):
    """The line on which each cell's output begins, and that cell's number."""

    first_lines: list[int] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    def place(self, line_number: int) -> tuple[int, int]:
        """The cell, and the line within its output."""
        index = bisect_right(self.first_lines, line_number) - 1
        return self.numbers[index], line_number - self.first_lines[index] + 1


class Source:
    """A log that is read once, in constant memory. `-` is standard input."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "standard input" if path == "-" else path
        # Why the end of the log could not be read, once it has been tried.
        self.cut_short: str | None = None
        self.beginning = ""
        # Of a notebook, once it has been read.
        self.cells: Cells | None = None
        # Its other cells that failed, the latest first. This source holds the last one.
        self.earlier: list[Source] = []
        self._pasted: bytes | None = None

    @classmethod
    def file(cls, path: str | os.PathLike[str]) -> "Source":
        """Never standard input."""
        return cls("./-" if os.fspath(path) == "-" else os.fspath(path))

    @classmethod
    def pasted(cls, name: str, text: str) -> "Source":
        source = cls(name)
        # A terminal sends the line ends of a paste as carriage returns.
        source._pasted = text.replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace")
        return source

    @property
    def is_stream(self) -> bool:
        """A pipe or a terminal, which may stay open."""
        if self.path == "-":
            return sys.stdin is not None and not sys.stdin.seekable()
        return self._pasted is None and Path(self.path).is_fifo()

    def __iter__(self) -> Iterator[bytes]:
        is_blank = True
        for chunk in self._outputs(self._decoded() if self._pasted is None else iter([self._pasted])):
            self.beginning = self.beginning or chunk[:_BLOCK].decode(errors="replace")
            is_blank = is_blank and not chunk.strip(b" \t\r\n\0")
            yield chunk
        if is_blank:
            state = "damaged" if self.cut_short else "empty"
            raise UsageError(f"{self.name} is {state}: there is no log to read.")

    def _outputs(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Of a notebook, what its cells printed. One that is cut short or very large is read like any other text."""
        held = bytearray(next(chunks, b""))
        if re.match(_NOTEBOOK, held[:_SAMPLE]):
            while len(held) <= _LARGEST_NOTEBOOK and (chunk := next(chunks, None)) is not None:
                held += chunk
            if (printed := _printed_by_cells(held)) is not None:
                if not printed:
                    raise UsageError(
                        f"{self.name} holds no output. Run the notebook, and save it with its outputs."
                    )
                *earlier, last = _by_failure(printed)
                self.earlier = [Source(f"{self.path}#cell-{part[-1].number}") for part in earlier[::-1]]
                for source, part in zip(self.earlier, earlier[::-1], strict=True):
                    source.name = f"{self.name}, cell {part[-1].number}"
                    source.cells, source._pasted = _joined(part)
                self.cells, text = _joined(last)
                yield text
                return
        yield from chain([bytes(held)], chunks)

    def _decoded(self) -> Iterator[bytes]:
        from charset_normalizer import is_binary

        blocks, head = self._blocks(), b""
        # A stream may pause after any line.
        is_stream = self.is_stream
        while len(head) < _SAMPLE and not (is_stream and b"\n" in head) and (block := next(blocks, None)):
            head += block
        encoding = reading.encoding_of(head[:_SAMPLE])
        # Progress bars are full of control characters too, and a crash leaves NUL bytes in real logs.
        if encoding == "utf_8" and b"\0" in head and is_binary(cleaned(head[:_SAMPLE])):
            raise UsageError(f"{self.name} is a binary file, not a text log.")
        chunks = chain([head], blocks)
        # The search works on bytes, and is not hurt by invalid ones.
        yield from (
            chunks if encoding == "utf_8" else map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
        )

    def _blocks(self) -> Iterator[bytes]:
        if Path(self.path).is_dir() and self.path != "-":
            raise UsageError(f"{self.name} is a folder. Name a log file in it.")
        try:
            with reading.opened(self.path, self.name) as file:
                is_plain = isinstance(getattr(file, "raw", None), FileIO)
                yield from reading.blocks(file, _SAMPLE if is_plain else _BLOCK, self.name)
        except reading.DamagedError:
            self.cut_short = "The compressed file is damaged or incomplete."


class _Printed(NamedTuple):
    # From the top.
    number: int
    text: str
    has_failed: bool


def _by_failure(printed: list[_Printed]) -> list[list[_Printed]]:
    """One cell's error is no consequence of another's, so each is a log with what was printed before it."""
    ends = [index + 1 for index, cell in enumerate(printed) if cell.has_failed][:-1]
    return [printed[start:end] for start, end in pairwise([0, *ends, len(printed)])]


def _joined(printed: list[_Printed]) -> tuple[Cells, bytes]:
    first_lines = accumulate((cell.text.count("\n") for cell in printed[:-1]), initial=1)
    text = "".join(cell.text for cell in printed)
    return Cells(list(first_lines), [cell.number for cell in printed]), text.encode(errors="replace")


def _printed_by_cells(data: bytearray) -> list[_Printed] | None:
    """In the order in which they ran. None for what is no notebook."""
    try:
        cells = enumerate(json.loads(data)["cells"], 1)
        ran = [(number, cell) for number, cell in cells if cell.get("outputs") and not _runs_doctor(cell)]
        if all(cell.get("execution_count") for _, cell in ran):
            ran.sort(key=lambda each: each[1]["execution_count"])
        return [
            _Printed(
                number,
                "".join(map(_text_of, cell["outputs"])).rstrip("\n") + "\n",
                any("traceback" in output for output in cell["outputs"]),
            )
            for number, cell in ran
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _runs_doctor(cell: dict[str, Any]) -> bool:
    return bool(re.match(r"!.*\bdoctor explain ", "".join(cell.get("source", ""))))


def _text_of(output: dict[str, Any]) -> str:
    if "traceback" in output:
        return "\n" + "\n".join(output["traceback"] or [f"{output['ename']}: {output['evalue']}"]) + "\n"
    if "text" in output:
        return "".join(output["text"])
    forms = output.get("data", {})
    # doctor's own reports quote errors.
    is_own = "".join(forms.get("text/html", "")).startswith('<pre class="doctor"')
    return "" if is_own else "".join(forms.get("text/plain", "")) + "\n"
