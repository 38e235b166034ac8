"""Small helpers for words that people read."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import Any

from doctor.remote.runtime.secrets import REDACTED, redact, takes_a_secret

_ESCAPE_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))"
# Controls, direction overrides, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_NAMING_KEYS = {
    "id", "parent", "name", "kind", "status", "severity", "subject", "cause", "file", "address", "path", "python",
    "prefix", "site", "state_folder", "location", "record", "home", "files", "folder", "packages", "linking",
}  # fmt: skip


def printable(text: str) -> str:
    """One line of scanned text, with no secret and nothing left in it that a terminal would act on."""
    if not text.isprintable():
        text = re.sub(_UNPRINTABLE, "?", re.sub(r"[\t\r\n]+", " ", re.sub(_ESCAPE_SEQUENCE, "", text)))
    return redact(text)


def redacted(value: Any) -> Any:
    """A JSON value without secrets. Names and paths stay, since scripts pass them back to doctor."""
    if isinstance(value, dict):
        return {key: item if key in _NAMING_KEYS else redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [
            REDACTED if isinstance(before, str) and takes_a_secret(before) else redacted(item)
            for before, item in zip([None, *value], value, strict=False)
        ]
    return redact(value) if isinstance(value, str) else value


def shortened(text: str, width: int) -> str:
    """On one line, with whole words left out of the middle: a program's message ends with its reason."""
    words = redact(text).split()
    if len(whole := " ".join(words)) <= width:
        return whole
    return f"{whole[: width // 2].rpartition(' ')[0]} ... {whole[-width // 2 :].partition(' ')[2]}".strip()


def command_line(words: Iterable[str]) -> str:
    """A command to paste into a shell. Unprintable bytes are escaped, so that it names the same path once shown."""
    words = list(words)
    if os.name == "nt" or any(re.match(r"[A-Za-z]:\\", word) for word in words[:1]):
        return powershell_line(words)

    def quoted(word: str) -> str:
        if not re.search(_UNPRINTABLE, word):
            return shlex.quote(word)
        # A snapshot may hold surrogates that stand for no byte.
        data = os.fsencode(re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", word))
        characters = (chr(b) if 32 <= b < 127 and b not in b"\\'!" else f"\\{b:03o}" for b in data)
        return f"$'{''.join(characters)}'"

    return " ".join(map(quoted, words))


def typed_words(line: str) -> list[str]:
    """Raises ValueError for a quote that is not closed. On Windows a backslash is part of a path."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "`" if os.name == "nt" else "\\"
    found = list(words)
    return found[1:] if found[:1] == ["&"] else found


def powershell_line(words: Iterable[str]) -> str:
    def quoted(word: str) -> str:
        # PowerShell splits a flag with one dash at a dot or a colon, and takes curly quotes for straight ones.
        is_plain = re.fullmatch(r"[\w+=:./\\-]+", word, re.ASCII) and not re.match(r"-\w.*[.:]", word)
        return word if is_plain else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"

    first, *rest = [*map(quoted, words)] or [""]
    # A quoted program would only be printed.
    return " ".join([f"& {first}" if first.lower().endswith(".exe'") else first, *rest])


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *first, last = list(words) or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 60, "h"), (minutes % 60, "min"), (rest if minutes < 10 else 0, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with a space after it, or nothing when no choice is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices))
    return f"Did you mean {listed(nearest, 'or')}? " if nearest else ""
