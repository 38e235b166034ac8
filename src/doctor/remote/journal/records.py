"""A wheel's RECORD: the files that a package installed, and their hashes."""

from __future__ import annotations

import base64
import csv
import hashlib
import os

from doctor.remote.journal.journal import JournalError
from doctor.remote.system import native


def rows(path: str) -> list[list[str]]:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return [row for row in csv.reader(file) if row and row[0]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except csv.Error as error:
        raise JournalError(f"{path} is damaged: {error}.") from error


def listed(site: str, path: str) -> dict[str, str | None]:
    """The SHA-256 of each file that the RECORD at `path` lists, in hex, by the file's whole path."""
    return {native.whole(os.path.normpath(os.path.join(site, row[0]))): _hex(row) for row in rows(path)}


def files_of(site: str, record: str) -> list[str]:
    """`record` is a package's metadata folder."""
    return list(listed(site, os.path.join(site, record, "RECORD")))


def digest(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            hashed.update(block)
    return hashed.hexdigest()


def _hex(row: list[str]) -> str | None:
    kind, _, text = (*row, "")[1].partition("=")
    if kind != "sha256":
        return None
    try:
        # Some build tools write hex, against the standard.
        return text if len(text) == 64 else base64.urlsafe_b64decode(text + "==").hex()
    except ValueError:
        return None
