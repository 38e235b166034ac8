"""From host expressions, as typed after --ssh, to host names, and back."""

import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from doctor.model.errors import UsageError
from doctor.model.text import did_you_mean
from doctor.transport.ssh_connection import destination

MOST_HOSTS = 20_000
_OPERATORS = r"[\[\],!&^*?]|^@|@@"
# ClusterShell gives a group's name to a shell.
_EXPRESSION = r"[\w.@:%+/\[\],!&^*?-]+"
Groups = Mapping[str, Sequence[str]]


def expand(expressions: Iterable[str], groups: Groups | None = None) -> list[str]:
    """Each host once. `groups` are the config file's, which come before ClusterShell's."""
    hosts: dict[str, None] = {}
    for expression in expressions:
        for word in _words(expression):
            names = _expanded(word, groups or {}) if re.search(_OPERATORS, word) else [word]
            hosts.update(dict.fromkeys(names))
    for host in hosts:
        destination(host)
    return list(hosts)


def fold(hosts: Sequence[str]) -> str:
    """`gpu[07,19]`, which `expand` reads back."""
    if len(hosts) < 2:
        return "".join(hosts)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))


def _words(expression: str) -> list[str]:
    words = re.sub(r"\s*,\s*", ",", expression).split()
    if not words:
        raise UsageError("A host's name is empty.")
    return [word.removeprefix("ssh://").strip(",") for word in words]


def _expanded(expression: str, groups: Groups) -> list[str]:
    from ClusterShell.NodeSet import NodeSet, NodeSetException
    from ClusterShell.NodeUtils import GroupResolverError, GroupResolverSourceError, GroupSourceError

    user, expression = re.fullmatch(r"(\w[\w.+-]*@(?=@))?(.*)", expression).groups("")  # type: ignore[union-attr]
    try:
        hosts = list(NodeSet(_checked(expression), resolver=_resolver(groups)))
    except GroupResolverSourceError as error:
        raise UsageError(f"{expression}: ClusterShell has no group source {error}.") from error
    except (NodeSetException, GroupResolverError, GroupSourceError, ValueError) as error:
        why = "its groups contain each other" if "recursion" in str(error) else error
        raise UsageError(f"{expression} cannot be read as hosts: {why}.") from error
    if not hosts:
        raise UsageError(f"{expression} names no host.")
    return [user + host for host in hosts]


def _checked(expression: str) -> str:
    if not re.fullmatch(_EXPRESSION, expression):
        raise UsageError(f"{expression!r} is not a host, a range such as gpu[01-16], or a @group.")
    # ClusterShell would fill the memory with a mistyped range before it could be counted.
    for pattern in re.findall(r"(?:[^\[,!&^]|\[[^\]]*\])+", expression):
        if math.prod(map(_size, re.findall(r"\[([^\]]*)\]", pattern))) > MOST_HOSTS:
            raise UsageError(f"{pattern} names more than {MOST_HOSTS} hosts.")
    return expression


def _size(ranges: str) -> int:
    pairs = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in pairs)


def _resolver(groups: Groups) -> Any:
    from configparser import Error as ConfigError

    from ClusterShell.NodeSet import DEF_GROUPS_CONFIGS, ILLEGAL_GROUP_CHARS
    from ClusterShell.NodeUtils import GroupResolverConfig, GroupSourceQueryFailed, UpcallGroupSource

    class Resolver(GroupResolverConfig):  # type: ignore[misc]
        default_source_name: str | None

        def group_nodes(self, group: str, namespace: str | None = None) -> list[str]:
            if not namespace and group in groups:
                return [_checked(word) for member in groups[group] for word in _members(member)]
            try:
                if namespace in ("slurmpart", "sp") and namespace not in self.sources():
                    # ClusterShell ships this source only as an example, for each site to switch on.
                    self.add_source(UpcallGroupSource(namespace, "sinfo -h -o %N -p $GROUP"))
                    self.default_source_name = self.default_source_name or namespace
                found = super().group_nodes(group, namespace) if namespace or self.default_source_name else []
            except GroupSourceQueryFailed as error:
                raise UsageError(f"The group {group} could not be looked up: `{error}` failed.") from error
            except ConfigError as error:
                raise UsageError(f"ClusterShell's groups.conf cannot be read: {error}") from error
            if not found:
                hint = did_you_mean(group, groups)
                raise UsageError(f"There is no group {group}, or it is empty. {hint}".strip())
            return list(found)

    def _members(member: str) -> list[str]:
        # ClusterShell joins a group's members with commas, so one's `!` would also take hosts from those before it.
        return expand([member], groups) if re.search("[!&^]", member) else _words(member)

    # Its wheel puts example groups into doctor's own environment, where they would hide the site's.
    examples = os.path.join(sys.prefix, "etc", "") if sys.prefix != sys.base_prefix else None
    files = [path for path in DEF_GROUPS_CONFIGS if not (examples and path.startswith(examples))]
    return Resolver(files, ILLEGAL_GROUP_CHARS)
