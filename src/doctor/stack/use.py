"""Whether a package is in use, which decides how much a fault in it matters."""

import re
from functools import cached_property

from doctor.knowledge.packages import gpu_packages, kernel_libraries, known
from doctor.model.findings import Severity
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack.requirements import Installed

# With fewer, having all of an extra's packages is chance, or the same as asking for them.
_SMALLEST_EXTRA = 3


class Use:
    """The person asked for what they named to pip, what their scripts import, and what nothing else requires."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._installed = Installed(environment)

    def severity(self, name: str, counts_running: bool = True) -> Severity:
        row = known(name)
        if row.use == "spare" or (row.use == "alone" and self.other_gpu_users(name)):
            return "warning"
        package = self._environment.package(name)
        is_running = counts_running and package is not None and package.is_running
        return "error" if row.use == "always" or is_running or self.is_needed(name) else "warning"

    def needs_kernels(self, package: Package) -> bool:
        """Whether normal use fails where none of its GPU code runs."""
        row = known(package.name)
        if row.essential or row.use == "always":
            return bool(row.essential)
        # Applications load each extension that is there, and then choose among them by the GPU.
        is_standalone = any(library.is_main for library in package.libraries)
        return self.severity(package.name, counts_running=is_standalone) == "error"

    def is_asked_for(self, name: str) -> bool:
        package = self._installed.packages.get(name)
        return name not in self._requirers or (package is not None and package.is_asked_for)

    def is_needed(self, name: str, seen: frozenset[str] = frozenset()) -> bool:
        """Whether the person asked for it, or for something that cannot start without it."""
        users = (user for user in self._requirers.get(name, set()) - seen if self._relies(user, name))
        return self.is_asked_for(name) or any(self.is_needed(user, seen | {name}) for user in users)

    def other_gpu_users(self, name: str) -> list[str]:
        """The frameworks and programs beside it that were built with CUDA. torch's extensions go with torch."""
        found = ["torch"] if self._environment.torch_cuda else []
        for package in gpu_packages(self._environment):
            role, loads = known(package.name).role, self._environment.loads_of(package.name)
            has_cuda = (
                package.gpu_interface == "cuda" or kernel_libraries(package) or any(x.cuda for x in loads)
            )
            if has_cuda and package.name != "torch" and role != "compiler":
                uses_torch = "torch" in self._installed.reachable(package.name) or any(
                    x.links_torch for x in loads
                )
                if role == "framework" or (not uses_torch and self.is_needed(package.name)):
                    found.append(package.name)
        return [other for other in found if other != name]

    def _relies(self, user: str, name: str) -> bool:
        """`x-libs` is a part of `x`, unless `x` has one for each CUDA version."""
        form = re.sub(r"\d+", "0", name)
        alike = {need.name for need in self._installed.needs(user) if re.sub(r"\d+", "0", need.name) == form}
        is_its_part = name.startswith(f"{user}-") and len(alike) == 1
        return is_its_part or name in self._installed.packages[user].imports

    @cached_property
    def _requirers(self) -> dict[str, set[str]]:
        installed = self._installed
        found = dict(installed.requirers)
        for package in installed.packages.values():
            for members in _extras(package.requires).values():
                if len(members) >= _SMALLEST_EXTRA and members <= installed.packages.keys():
                    for member in members - {package.name}:
                        found[member] = {*found.get(member, ()), package.name}
        return found


def _extras(requires: list[str]) -> dict[str, set[str]]:
    """The packages of each extra, without those that only some systems get."""
    found: dict[str, set[str]] = {}
    for line in requires:
        if parts := re.fullmatch(r"""([\w.-]+)[^;]*; *extra *== *["']([^"']+)["']""", line):
            found.setdefault(parts[2], set()).add(re.sub(r"[_.]", "-", parts[1].lower()))
    return found
