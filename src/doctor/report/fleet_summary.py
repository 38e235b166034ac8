"""Groups a report's hosts by finding, and tells where a host differs from most of the others."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.knowledge.packages import gpu_packages
from doctor.model.address import HOST_KINDS
from doctor.model.findings import Finding, Status
from doctor.model.structs import Struct
from doctor.stack.context import short_name

HEALTHY, UNREACHABLE, NO_VERDICT, SMOKE_FAILED = "healthy", "unreachable", "no verdict", "smoke failed"
ABSENT = "none"
_GRAVEST_FIRST = ("error", "unknown", "warning", "ok")
# They hold no GPU code of their own, and decide whether a model loads all the same.
_COMPARED_TOO = ("numpy", "transformers")


class Group(Struct):
    """The hosts that share a cause. A host with several causes is in several groups."""

    # A cause's id, or one of the four labels above.
    label: str
    status: Status
    hosts: list[str] = field(default_factory=list)
    # The targets that show it, on all of those hosts, each with its finding if the label is a cause.
    members: list[tuple[Diagnosis, Finding | None]] = field(default_factory=list)


class Difference(Struct):
    # "driver", "GPUs", or a package's name.
    subject: str
    # The environment that holds the package; "" for the host itself.
    where: str
    hosts: list[str]
    value: str
    # What more hosts have than any other value; None when there is a tie.
    usual: str | None
    usual_count: int


class Summary(Struct):
    hosts: list[str]
    # The gravest first.
    groups: list[Group]
    differences: list[Difference]
    # What one of its hosts is called.
    noun: str = "host"


def summarize(report: Report) -> Summary:
    hosts = report.by_host()
    kinds = {host.targets[0].kind for host in hosts.values()}
    noun = HOST_KINDS.get(kinds.pop(), "host") if len(kinds) == 1 else "host"
    return Summary(list(hosts), _groups(hosts), _differences(hosts), noun)


def where_of(target: Diagnosis) -> str:
    """The same for the same place on two hosts, and empty for a host itself."""
    return from_home(target.id.removeprefix(target.host_id)[1:], target)


def from_home(text: str, target: Diagnosis) -> str:
    """With `~` for the home folder, since the login may have another name on each host."""
    home = target.context.host.home.rstrip("/") if target.context else ""
    return re.sub(rf"(?<!\S){re.escape(home)}/", "~/", text) if home else text


def _groups(hosts: dict[str, Report]) -> list[Group]:
    groups: dict[tuple[str, Status], Group] = {}
    for name, host in hosts.items():
        shown = [(label, status, t, finding) for t in host.targets for label, status, finding in _labels(t)]
        for label, status, target, finding in shown or [(HEALTHY, "ok", host.targets[0], None)]:
            group = groups.setdefault((label, status), Group(label, status))
            group.members.append((target, finding))
            if group.hosts[-1:] != [name]:
                group.hosts.append(name)
    return sorted(groups.values(), key=lambda group: (_GRAVEST_FIRST.index(group.status), -len(group.hosts)))


def _labels(target: Diagnosis) -> Iterator[tuple[str, Status, Finding | None]]:
    yield from ((finding.cause, finding.severity, finding) for finding in target.findings)
    stages = {stage.status for stage in target.smoke or ()}
    if "failed" in stages:
        yield SMOKE_FAILED, "error", None
    if target.kind in ("host", "job") and target.context and target.context.machine.unreachable:
        yield UNREACHABLE, "unknown", None
    elif stages == {"skipped"} or any(unknown.needed for unknown in target.unknowns):
        yield NO_VERDICT, "unknown", None


def _differences(hosts: dict[str, Report]) -> list[Difference]:
    # For each place that hosts have in common: each host's facts there.
    places: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for name, host in hosts.items():
        for target in host.targets:
            if facts := _facts(target):
                places[where_of(target)][name] = facts
    differences = []
    for where, facts_of in places.items():
        for subject in dict.fromkeys(subject for facts in facts_of.values() for subject in facts):
            values = [(name, facts.get(subject, ABSENT)) for name, facts in facts_of.items()]
            differences += _unusual(subject, where, [(name, value) for name, value in values if value])
    return differences


def _facts(target: Diagnosis) -> dict[str, str]:
    """An empty value is one that could not be read, and is not compared."""
    environment = target.environment
    if environment and not environment.unreadable:
        compared = [*gpu_packages(environment), *filter(None, map(environment.package, _COMPARED_TOO))]
        versions = {package.name: package.version for package in compared}
        return {"Python": environment.python_version, **versions}
    if target.kind not in HOST_KINDS or not target.context or target.context.machine.unreachable:
        return {}
    driver = target.context.machine.driver
    names = [short_name(gpu.name) for gpu in driver.gpus if gpu.error is None]
    gpus = ", ".join(f"{names.count(name)} x {name}" for name in sorted(set(names)))
    is_absent = driver.nvml.absent and not driver.cards
    return {
        "driver": driver.version or (ABSENT if driver.nvml.absent else ""),
        "GPUs": gpus or (ABSENT if is_absent or driver.nvml.works else ""),
    }


def _unusual(subject: str, where: str, values: Sequence[tuple[str, str]]) -> list[Difference]:
    holders: dict[str, list[str]] = defaultdict(list)
    for name, value in values:
        holders[value].append(name)
    ranked = sorted(holders.items(), key=lambda entry: -len(entry[1]))
    if len(ranked) < 2:
        return []
    if len(ranked[0][1]) == len(ranked[1][1]):
        return [Difference(subject, where, names, value, None, 0) for value, names in ranked]
    (usual, most), *others = ranked
    return [Difference(subject, where, names, value, usual, len(most)) for value, names in others]
