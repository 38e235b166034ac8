"""The one redaction of secrets, for all that leaves doctor or the code that it runs in a target.

It knows the forms that secrets take in commands, URLs, headers, JSON and reprs. It also knows each secret by its value,
once it has been seen in a variable, a command or a file, since a program may repeat it in any form.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence

REDACTED = "REDACTED"
_SHORTEST_VALUE = 6
# A shorter user name or parameter of a URL is more likely a word, such as `oauth2` or `master`.
_SHORTEST_TOKEN = 16

# Most text holds none of these, and then costs no pattern.
_HINTS = (
    "://", "key", "token", "secret", "pass", "pwd", "auth", "credential", "cookie", "dsn", "sig", "bearer", "basic",
    "curl", "login", "hf_", "gh", "github_pat", "glpat", "sk-", "sk_", "nvapi", "xox", "akia", "asia", "aiza", "eyj",
    "pypi-", "_sk", "_ak", "_pat", "_pw",
)  # fmt: skip
_LAST_WORDS = (
    "key", "keys", "token", "pass", "pwd", "pw", "auth", "authorization", "credential", "credentials", "cookie",
    "dsn", "signature", "sk", "ak", "pat", "apikey", "accesskey", "authtoken", "accesstoken", "apitoken",
)  # fmt: skip
# Alone, these are ordinary words in a message.
_TOO_COMMON = ("key", "keys", "pass", "pwd", "pw", "signature", "sk", "ak", "pat")
# With one of these before it, `key`, `token` or `pass` is a term of the field.
_NOT_SECRET = (
    "bos", "cls", "eos", "eot", "mask", "pad", "sep", "unk", "image", "video", "audio", "start", "end", "stop", "next",
    "first", "last", "per", "to", "cache", "dispatch", "sort", "primary", "foreign", "public", "missing", "unexpected",
    "ignore", "past", "num", "max", "fusion", "forward", "backward", "custom", "function", "no",
)  # fmt: skip
_NO_VALUE = (
    r"(?i)(?:true|false|none|null|yes|no|on|off|\d{1,3}|\*+|\.\.\.|<.*|\$[{(]?[A-Za-z_]\w*[})]?|REDACTED"
    r"|YOUR_[A-Z_]+)\Z"
)
# A password may hold a slash. Digits before one are a port.
_LOGIN = r"(?<=://)(?:[^/\s]{1,2000}|[^/\s:@\[]{0,200}:(?!\d*/)[^\s'\"@]{1,2000})@"

_QUOTE = r"\\{0,7}['\"]"
_NAME = r"(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,100}"
_SEPARATOR = rf"(?:{_QUOTE})?\]? {{0,8}}(?:=>|:=|=(?!=)|:(?!:)) {{0,8}}|{_QUOTE}, ?{_QUOTE}value{_QUOTE}: ?"
_IN_A_LIST = rf"{_QUOTE},\s{{0,40}}(?=[bu]?{_QUOTE})"
_VALUE = (
    r"(?:[A-Za-z]{1,20}\((?=\\*['\"]))?(?:"
    rf"[\[(]\s*(?P<list>{_QUOTE}[^\])]{{0,2000}})"
    rf"|[bu]?(?P<quote>{_QUOTE})(?P<quoted>(?:\\.|[^\n\\]){{0,4000}}?)(?:(?P=quote)|$|(?=\n))"
    r"|(?:(?:Bearer|Basic|Token|ApiKey) +)?(?P<bare>[^\s'\"\\]+))"
)
# The first group of each is the secret.
_FORMS = (
    r"(?i)\b(?:Bearer|Basic) +(?=[\w.~+/=-]*[\d=_]|[\w.~+/=-]{20})([\w.~+/=-]{8,})",
    r"(?i)\bCookie: *([^\n'\"]+)",
    r"\bcurl\b[^\n]{0,500}?[\s'\"](?:-u|-U|--user|--proxy-user)[\s=,'\"]{0,4}[^\s:'\"]*:([^\s'\"]+)",
    r"\b(?:sshpass|login)\b[^\n]{0,200}? -p *['\"]?([^\s'\"]+)",
    r"\bwandb login +(\w{20,})",
    r"\blogin \S+ password (\S+)",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)",
    r"\b((?:hf_[A-Za-z0-9]{20}|gh[pousr]_\w{12}|github_pat_|glpat-|sk-[\w-]{12}|sk_live_|nvapi-|xox[abprs]-"
    r"|A[KS]IA[A-Z0-9]{12}|AIza[\w-]{20}|eyJ[\w-]{10}|pypi-AgE)[\w.-]*)",
)


def is_secret(name: str) -> bool:
    """Whether a variable, flag, header or field of this name holds a secret."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or words[-1] in ("file", "path", "dir", "name", "stdin", "error", "exception"):
        return False
    if any(re.search(r"secret$|passw(or)?d$|passphrase$", word) for word in words):
        return True
    if len(words) == 1:
        is_marked = name.startswith("--") or (name.isupper() and name not in ("PWD", "PASS"))
        return words[0] in _LAST_WORDS and (is_marked or words[0] not in _TOO_COMMON)
    # SERVICE_KEY_2, DB_PASS_PROD
    secret = words[:-1] if name.isupper() and words[-2] in ("key", "token", "pass") and words[2:] else words
    return secret[-1] in _LAST_WORDS and secret[-2] not in _NOT_SECRET


def values_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Each secret among these variables, and what stands for it."""
    found = {}
    for name, value in variables.items():
        if is_secret(name) and not (value.startswith("/") and os.path.exists(value)):
            found[value] = f"${name}"
        else:
            found.update(dict.fromkeys(secrets_in(value), REDACTED))
    return {value: stand_in for value, stand_in in found.items() if not re.match(_NO_VALUE, value)}


def secrets_in(text: str) -> list[str]:
    found = [
        text[start:end]
        for start, end in _spans(text)
        if end - start >= _SHORTEST_TOKEN or not _is_plain_parameter(text[max(0, start - 100) : start])
    ]
    if "://" in text:
        for login in re.findall(_LOGIN, text):
            # Slow to import, and seldom needed.
            from urllib.parse import unquote

            user, _, password = login[:-1].partition(":")
            found += [password, unquote(password), user if len(user) >= _SHORTEST_TOKEN else ""]
    return [value for value in dict.fromkeys(found) if value and not re.match(_NO_VALUE, value)]


def secrets_among(words: Sequence[str]) -> list[str]:
    """The secrets in a command's words. A secret flag's value is the next word."""
    flagged = [word for flag, word in zip(words, words[1:]) if takes_a_secret(flag) and word[:2] != "--"]
    return [*flagged, *secrets_in(" ".join(words))]


def takes_a_secret(word: str) -> bool:
    return bool(re.fullmatch(r"--?[\w.-]+", word)) and is_secret(word)


def learn(text: str) -> None:
    """Makes the secrets in a file or a command line known to every later `redact`."""
    for value in secrets_in(text):
        learn_value(value)


def learn_value(value: str) -> None:
    if not re.match(_NO_VALUE, value):
        known_values().setdefault(value, REDACTED)


def redact(text: str, values: Mapping[str, str] | None = None, shortest: int = _SHORTEST_VALUE) -> str:
    """`values` is what `values_in` gives; without it, all that this process knows."""
    values = known_values() if values is None else values
    # A copy, since another thread may learn one meanwhile.
    for value in sorted((value for value in list(values) if value in text), key=len, reverse=True):
        if len(value) >= shortest:
            # A password such as `nvidia` is also a part of paths and of packages' names.
            edge = r"[\w/.-]" if value.isalpha() and len(value) < 12 else "(?!)"
            text = re.sub(rf"(?<!{edge}){re.escape(value)}(?!{edge})", values[value].replace("\\", ""), text)
    if "://" in text:
        text = re.sub(_LOGIN, "", text)
    parts, done = [], 0
    for start, end in _spans(text):
        parts += [text[done:start], REDACTED] if start >= done else []
        done = max(done, end)
    return "".join(parts) + text[done:]


@functools.lru_cache(maxsize=None)
def known_values() -> dict[str, str]:
    """The secrets among this process's variables, and those learnt since."""
    return values_in(os.environ)


def _is_plain_parameter(before: str) -> bool:
    name = re.search(r"[?&;]([\w.-]+)=$", before)
    return name is not None and not is_secret(f"--{name[1]}")


def _spans(text: str) -> list[tuple[int, int]]:
    lowered = text.lower()
    if not any(hint in lowered for hint in _HINTS):
        return []
    spans = [match.span(1) for form in _FORMS for match in re.finditer(form, text)]
    # Tokens and signatures go by many names in a URL, so every parameter's value counts.
    for query in re.finditer(r"://[^\s?'\"]{0,2000}(\?[^\s'\"]*)", text):
        parts = re.finditer(r"[?&;][\w.-]+=([^&#;)>`]+)", query[1])
        spans += [(query.start(1) + part.start(1), query.start(1) + part.end(1)) for part in parts]
    for name in re.finditer(_NAME, text):
        if any(hint in name[0].lower() for hint in _HINTS) and is_secret(name[0]):
            spans += _value_after(name, text)
    return sorted(span for span in spans if span[1] > span[0] and not re.match(_NO_VALUE, text[slice(*span)]))


def _value_after(name: re.Match[str], text: str) -> list[tuple[int, int]]:
    separator = _SEPARATOR
    if name[0].startswith("-"):
        separator += rf"|{_IN_A_LIST}| +(?!-)"
    elif text[: name.start()][-2:] in ("('", '("'):
        separator += f"|{_IN_A_LIST}"
    found = re.compile(f"(?:{separator})(?:{_VALUE})").match(text, name.end())
    if not found:
        return []
    if found["list"]:
        start = found.start("list")
        items = re.finditer(rf"({_QUOTE})([^\n]*?)(?:\1|$)", found["list"])
        return [(start + item.start(2), start + item.end(2)) for item in items]
    if found["quote"]:
        return [found.span("quoted")]
    value = re.split(r"&(?=[\w-]+=)", found["bare"])[0].rstrip(",;.)]}`")
    return [(found.start("bare"), found.start("bare") + len(value))]
