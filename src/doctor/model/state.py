"""Where doctor keeps what it remembers for a person."""

import os
from collections.abc import Sequence


def state_folder(name: str) -> str:
    usual = os.environ.get("LOCALAPPDATA") if os.name == "nt" else None
    top = os.environ.get("XDG_STATE_HOME") or usual or os.path.expanduser("~/.local/state")
    return os.path.join(top, "doctor", name)


def command_key(words: Sequence[str]) -> str:
    """The same words in another folder are another command."""
    return digest([os.path.abspath(""), *words])


def digest(words: Sequence[str]) -> str:
    """For the name of a file. A scan seldom needs hashlib, which is slow to import."""
    import hashlib

    return hashlib.sha256(ascii(list(words)).encode()).hexdigest()[:24]
