"""Puts the phrases that a locale or a browser has translated back into English. No line is added or lost."""

from functools import cache
from typing import Any

from doctor.knowledge import table
from doctor.logscan.anchors import any_of


def in_english(text: bytes) -> bytes:
    pattern, english = _glossary()
    found = set(pattern.findall(text))
    for phrase in sorted(found, key=len, reverse=True):
        text = text.replace(phrase, english[phrase])
    return text


@cache
def _glossary() -> tuple[Any, dict[bytes, bytes]]:
    rows = table("translations").items()
    english = {phrase.encode(): words.encode() for words, phrases in rows for phrase in phrases}
    return any_of(english), english
