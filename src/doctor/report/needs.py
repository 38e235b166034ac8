"""Arranges an environment's packages by what needs what. A package's own needs are shown once."""

import re
from collections import deque
from typing import NamedTuple

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.packages import gpu_packages, known
from doctor.model.findings import Finding
from doctor.report.links import Links
from doctor.report.node import Node
from doctor.stack.requirements import Installed, Need

_OF_VERSIONS = ("package-conflict", "abi-mismatch")


class _Edge(NamedTuple):
    reason: str
    unmet: tuple[str, ...] = ()


class Packages:
    """Shows the GPU packages, those with a finding, and what the person asked for that leads to one of them."""

    def __init__(self, target: Diagnosis) -> None:
        assert target.environment
        self._target, self._environment = target, target.environment
        self._installed = installed = Installed(self._environment)
        self._by_name = {package.name: package for package in reversed(self._environment.packages)}
        self._gpu = dict.fromkeys(package.name for package in gpu_packages(self._environment))
        self._causes = {finding.key for finding in target.findings}
        troubled = [*map(self.owner_of, target.findings), *(each.subject for each in target.unknowns)]
        self._shown = self._gpu | dict.fromkeys(name for name in troubled if name in self._by_name)
        self.edges = {name: self._edges_of(name) for name in self._shown}
        asked = [
            name
            for name, package in sorted(installed.packages.items())
            if self._shown and name not in self._shown
            if package.is_asked_for or name not in installed.requirers
        ]
        self._programs = {name: edges for name in asked if (edges := self._edges_of(name))}
        self.edges |= self._programs
        self._leave_triton_to_torch()
        # Each package's own line, and for each package the lines of its needs.
        self.nodes: dict[str, Node] = {}
        self.links: dict[str, list[Node]] = {}
        self.roots = [self._root(name) for name in self._in_order() if name not in self.nodes]

    def owner_of(self, finding: Finding) -> str:
        """The package under which it is shown. A finding on NVRTC names its wheel, not what loads it."""
        if finding.cause != "toolkit-too-old":
            return finding.subject
        users = (
            load.package
            for load in self._environment.loads
            for runtime in load.runtimes
            if runtime.name == "NVRTC" and finding.subject in (runtime.owner, "NVRTC")
        )
        return min(users, key=lambda name: name != "torch", default=finding.subject)

    def reach(self, name: str) -> list[str]:
        """It, and the shown packages that it needs, directly or not."""
        found = [name]
        for each in found:
            found += [needed for needed in self.edges.get(each, ()) if needed not in found]
        return found

    def _leave_triton_to_torch(self) -> None:
        triton = self._environment.triton
        if triton and triton.package in self.edges.get("torch", ()):
            for edges in self.edges.values():
                if "torch" in edges and not edges.get(triton.package, _Edge("")).unmet:
                    edges.pop(triton.package, None)

    def _in_order(self) -> list[str]:
        """Who comes first holds a shared package. Among several small programs, that would be chance."""
        needed = {name for edges in self.edges.values() for name in edges}

        def rank(name: str) -> tuple[int, bool]:
            role = known(name).role
            if role == "application" or (name in self._programs and len(self._programs) == 1):
                return 0, name in needed
            return (1, name != "torch" and name in needed) if role == "framework" else (2, name in needed)

        return sorted(self.edges, key=rank)

    def _root(self, first: str) -> Node:
        """Level by level, so that a package stands as near to the top as it can."""
        self.nodes[first] = Node(str(self._by_name[first]), "", self._target, first)
        waiting = deque([first])
        while waiting:
            owner = waiting.popleft()
            links = self.links[owner] = list(Links(self._target, self._by_name[owner]))
            for name in sorted(self.edges[owner], key=lambda name: (name != "torch", name)):
                edge = self.edges[owner][name]
                label = str(self._by_name.get(name) or f"{name} (not installed)")
                links.append(Node(label, edge.reason, self._target, owner, name, edge.unmet))
                if name in self.edges and name not in self.nodes:
                    self.nodes[name], links[-1].subject, links[-1].part = links[-1], name, ""
                    waiting.append(name)
            self.nodes[owner].children = list(links)
        return self.nodes[first]

    def _edges_of(self, owner: str) -> dict[str, _Edge]:
        edges = {name: self._edge(owner, need) for name, need in self._nearest(owner).items()}
        package = self._by_name[owner]
        has_torch = owner != "torch" and "torch" in self._by_name
        if has_torch and any(load.links_torch for load in self._environment.loads_of(owner)):
            edges.setdefault("torch", _Edge(f"{owner} is linked to it"))
        if ("abi-mismatch", owner) in self._causes:
            if "numpy" in self._by_name and (package.numpy_1_module or owner == "torch"):
                edges["numpy"] = _Edge(f"{owner} is built for version 1", _OF_VERSIONS)
            elif has_torch and not edges.get("torch", _Edge("")).unmet:
                edges["torch"] = _Edge(f"{owner} is built for a different one", ("abi-mismatch",))
        return edges

    def _edge(self, owner: str, need: Need) -> _Edge:
        limits = sorted(map(str, need.requirement.specifier), key=lambda limit: (limit[0] != ">", limit))
        wanted = re.sub(r"^==(?=[^,*]+$)", "", ", ".join(limits)) or "it"
        if self._installed.meets(need) or need.owner.name != owner:
            return _Edge(f"{need.owner.name} needs {wanted}")
        return _Edge(f"{owner} needs {wanted}", _OF_VERSIONS)

    def _nearest(self, owner: str) -> dict[str, Need]:
        """The shown packages that it needs, also through packages that are not shown, and its unmet needs."""
        installed, found = self._installed, dict[str, Need]()
        if owner not in installed.packages:
            return found
        own = installed.needs(owner)
        if ("package-conflict", owner) in self._causes:
            found = {need.name: need for need in own if not installed.meets(need)}
        waiting, seen = deque(own), {(owner, "")}
        while waiting:
            need = waiting.popleft()
            if need.name in self._shown:
                found.setdefault(need.name, need)
            else:
                extras = [extra for extra in ("", *need.requirement.extras) if (need.name, extra) not in seen]
                seen.update((need.name, extra) for extra in extras)
                waiting += [each for extra in extras for each in installed.needs(need.name, extra)]
        # An application's GPU packages are there for it.
        if known(owner).role in ("application", "framework") and owner != "torch":
            for need in installed.needs_with_extras(owner):
                is_its_part = known(owner).role == "application" or need.name.startswith(owner)
                is_known = need.name in found and found[need.name].owner.name == owner
                is_there = need.name in self._gpu and installed.meets(need)
                if is_its_part and is_there and not is_known:
                    found[need.name] = need
        found.pop(owner, None)
        return found
