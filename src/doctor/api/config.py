"""The config file: the groups of hosts and the ignored causes that a team repeats."""

import os
import re
import stat
from typing import Any, NamedTuple

import tomli

from doctor.model.errors import UsageError
from doctor.model.options import DEFAULT_FANOUT, DEFAULT_SECONDS
from doctor.model.reading import read_text
from doctor.model.text import did_you_mean

FILE_NAME = "doctor.toml"
MOST_AT_ONCE = 1024
_SIZE_LIMIT = 2**22


class Config(NamedTuple):
    # Host expressions by group name: `--ssh @NAME`. `@all` is every one, unless a group has that name.
    hosts: dict[str, list[str]]
    # Each cause with its reason.
    ignore: dict[str, str]
    # The text of each file of records, by its path.
    failures: dict[str, str]
    fanout: int = DEFAULT_FANOUT
    timeout: float = DEFAULT_SECONDS


def load(named: str | None = None) -> Config:
    """The named file alone; else the person's own, and over it the nearest doctor.toml from here upwards."""
    named = named or os.environ.get("DOCTOR_CONFIG")
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    usual = (path for path in (os.path.join(home, "doctor", FILE_NAME), _nearest()) if path)
    config = Config({}, {}, {})
    for path in [named] if named else filter(os.path.isfile, usual):
        text = read_text(path, f"the config file {path}", _SIZE_LIMIT)
        try:
            config = _with_settings(config, tomli.loads(text), path)
        except (ValueError, RecursionError, UsageError) as error:
            raise UsageError(f"{path}: {str(error).rstrip('.')}.".replace("?.", "?")) from error
    if config.hosts:
        config.hosts.setdefault("all", [f"@{name}" for name in config.hosts])
    return config


def read_hosts_file(path: str) -> list[str]:
    """Host expressions, with `#` comments. An MPI hostfile's `slots=8` is passed over."""
    lines = [
        re.sub(r"#.*|\s\w+=\S*", "", line).strip()
        for line in read_text(path, f"the hosts file {path}", _SIZE_LIMIT).splitlines()
    ]
    if not any(lines):
        raise UsageError(f"The hosts file {path} names no host.")
    return [line for line in lines if line]


def _nearest() -> str | None:
    try:
        folder = os.getcwd()
        while not os.path.isfile(path := os.path.join(folder, FILE_NAME)):
            if folder == os.path.dirname(folder):
                return None
            folder = os.path.dirname(folder)
        # Anyone can leave one in /tmp, to hide a cause from others.
        is_open_to_all = os.name == "posix" and os.stat(folder).st_mode & stat.S_IWOTH
        return None if is_open_to_all and os.lstat(path).st_uid not in (0, os.geteuid()) else path
    except OSError:
        return None


def _with_settings(config: Config, document: dict[str, Any], path: str) -> Config:
    for key, value in document.items():
        if key == "hosts":
            config.hosts.update(_groups(value))
        elif key == "ignore":
            config.ignore.update(_reasons(value, path))
        elif key == "failures":
            config.failures.update(_records(value, path))
        elif key == "fanout":
            if type(value) is not int or not 0 < value <= MOST_AT_ONCE:
                raise ValueError(f"fanout should be a whole number from 1 to {MOST_AT_ONCE}")
            config = config._replace(fanout=value)
        elif key == "timeout":
            if type(value) not in (int, float) or not 0 < value <= 86400:
                raise ValueError("timeout should be a number of seconds between 0 and 86400")
            config = config._replace(timeout=float(value))
        else:
            raise ValueError(f"there is no setting {key!r}. {did_you_mean(key, Config._fields)}".strip())
    return config


def _groups(value: Any) -> dict[str, list[str]]:
    groups = {}
    for name, members in (value if isinstance(value, dict) else {"all": value}).items():
        groups[name] = [members] if isinstance(members, str) else members
        is_listed = isinstance(groups[name], list) and all(isinstance(host, str) for host in groups[name])
        if not (is_listed and groups[name]):
            raise ValueError(f'the group {name} should be hosts in quotes, such as ["gpu[1-8]", "me@box"]')
        if not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(f"the group name {name!r} may hold only letters, digits, `.`, `_` and `-`")
    return groups


def _records(value: Any, path: str) -> dict[str, str]:
    if not isinstance(value, str):
        raise ValueError("failures should be the path of a folder, in quotes")
    folder = os.path.join(os.path.dirname(path), os.path.expanduser(value))
    try:
        files = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".toml")]
    except OSError as error:
        raise ValueError(f"the folder of failures {folder} cannot be read: {error.strerror}") from error
    return {file: read_text(file, file, _SIZE_LIMIT) for file in files if os.path.isfile(file)}


def _reasons(value: Any, path: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('ignore should be a table, with lines such as shared-memory = "the reason"')
    for cause, reason in value.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise ValueError(f"{cause} is ignored without a reason. Give one in quotes")
    from doctor.causes import cause_named

    return {cause_named(cause).id: f"{reason.strip()} ({path})" for cause, reason in value.items()}
