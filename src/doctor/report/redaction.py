"""Takes user names, host names and addresses out of a report for a bug tracker, and secrets as everywhere."""

import getpass
import re
import socket
from collections.abc import Callable, Iterable, Iterator

from doctor.diagnose.diagnosis import Report
from doctor.model.snapshot.machine import Machine
from doctor.remote.runtime import secrets

_RULES = (
    (r"(?i)(/home/|/Users/|\\Users\\)[^/\\\s'\"]+", r"\1USER"),
    (r"\b(GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]{27}", r"\1-REDACTED"),
    # ssh's messages give the real name behind an alias, and a jump host's.
    (r"\b(connect to host|resolve hostname|The login as) \S+?(?=:? )", r"\1 HOST"),
    (r"\b(Connection (?:closed by|reset by|to)) \S+(?= port)", r"\1 HOST"),
    # Only private ranges: a four-part version number looks like any other address.
    (r"(?<![\w.=-])(?:192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d{1,3}\.\d{1,3}\b", "ADDRESS"),
    (r"(?<=://)\d{1,3}(?:\.\d{1,3}){3}\b|\b10(?:\.\d{1,3}){3}(?=:\d)", "ADDRESS"),
)
# These say nothing about anyone, and are words that a report needs.
_COMMON_NAMES = r"root|localhost|user|ubuntu|debian|admin|nvidia|gpu|vllm|doctor|host"
# A number in a host's name, or a range in its place, as in gpu[01-04].
_NUMBERS = r"(?:\d|\[\d[\d,/-]*\])+"


def redactor(report: Report, logins: Iterable[str] = ()) -> Callable[[str], str]:
    """`logins` are more hosts, each perhaps with its user."""
    users, hosts = [_own_user()], [socket.gethostname()]
    reached = (name for t in report.targets if t.context for name in _hosts_of(t.context.machine))
    for login in filter(None, [*reached, *logins]):
        user, _, host = login.rpartition("@")
        users.append(user)
        # An IPv6 address has more colons, and no port.
        hosts.append(host.partition(":")[0] if host.count(":") == 1 else host)
    names = dict.fromkeys(users, "USER")
    for number, host in enumerate(dict.fromkeys(hosts)):
        short = host if host.replace(".", "").isdigit() else host.partition(".")[0]
        names[host] = names[short] = f"HOST{number or ''}"
    private = [name for name in names if name and not re.fullmatch(_COMMON_NAMES, name.lower())]
    numbered = [name for name in private if names[name] != "USER" and re.search(r"\d", name)]
    by_name, ranges = _any_of(map(re.escape, private)), _any_of(map(_with_any_numbers, numbered))
    # Nodes that took no job are known only as a range, and a message may name one of them.
    members = _any_of(_with_any_numbers(name) for name in numbered if "[" in name)

    def redact(text: str) -> str:
        text = secrets.redact(text)
        for pattern, replacement in _RULES:
            text = re.sub(pattern, replacement, text)
        text = ranges.sub(lambda found: "HOSTS" if "[" in found[0] else found[0], text)
        return members.sub("HOSTS", by_name.sub(lambda found: names[found[0]], text))

    return redact


def _with_any_numbers(host: str) -> str:
    return _NUMBERS.join(map(re.escape, re.split(_NUMBERS, host)))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """As a whole word, and the longest first."""
    either = "|".join(sorted(set(patterns), key=len, reverse=True)) or "(?!)"
    return re.compile(rf"(?<![A-Za-z0-9])(?:{either})(?![A-Za-z0-9])")


def _hosts_of(machine: Machine) -> Iterator[str | None]:
    yield machine.address.ssh
    yield machine.pod.node if machine.pod else None
    yield machine.address.name("node")
    # A job is named "ID on NODE".
    yield machine.name.partition(" on ")[2] if machine.kind == "job" else None


def _own_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
