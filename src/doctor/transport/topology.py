"""The gateways that the site's ClusterShell topology.conf puts between this machine and a host."""

import os
import socket
from functools import cache
from typing import Any

from doctor.model.notices import notify


@cache
def topology() -> Any:
    """None without one, or where this machine is not in it."""
    from configparser import Error as ConfigError

    from ClusterShell.Defaults import config_paths

    path = next(filter(os.path.exists, reversed(config_paths("topology.conf"))), None)
    if path is None:
        return None
    from ClusterShell.NodeSet import NodeSetException
    from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
    from ClusterShell.Topology import TopologyError, TopologyParser

    of_groups = (NodeSetException, GroupResolverError, GroupSourceError)
    try:
        return TopologyParser(path).tree(socket.gethostname().partition(".")[0])
    except (TopologyError, ConfigError, ValueError, *of_groups) as error:
        notify(f"{path} is not used, and hosts are reached directly: {error}")
        return None


def route_to(name: str) -> list[list[str]]:
    """The gateways to choose from at each hop, the nearest first. Empty for a host that is reached directly."""
    host = name.rpartition("@")[2]
    group = next((group for group in topology() or () if host in _members(group)), None)
    hops: list[list[str]] = []
    while group and (group := group.parent) and group.parent:
        hops.insert(0, list(_members(group)))
    return hops


@cache
def _members(group: Any) -> dict[str, None]:
    return dict.fromkeys(group.nodeset)
