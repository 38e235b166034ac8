"""A project that is to be installed: its files, its code and its date."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from doctor.projects.checkouts.code import Code
from doctor.projects.checkouts.dates import date_of
from doctor.projects.checkouts.wishes import wishes_of
from doctor.projects.files.declared import Install, Source
from doctor.projects.files.opening import read_project
from doctor.projects.files.texts import Files
from doctor.projects.resolving import Resolver
from doctor.repair.search.releases import Releases
from doctor.repair.wheels.resolving import name_in


class Checkout:
    def __init__(self, given: Sequence[str], as_of: datetime | None, cpu: str) -> None:
        """`given` is a folder, or requirements files."""
        self.given, files = list(given), Files(cpu)
        self.declared, *others = [read_project(each, files) for each in given]
        self.declared.installs += [install for each in others for install in each.installs]
        self.code = Code.of(self.declared)
        self.folder = self.code.top
        self.day, self.why_that_day = (as_of, "--as-of") if as_of else date_of(self.folder)

    @cached_property
    def wished(self) -> Install:
        return wishes_of(self.declared, self.code.distributions)

    def source_of(self, requirement: str) -> Source | None:
        """The address from which the project takes a package. The index's package of that name may be another one."""
        named = {name_in(each.name or each.address.rpartition("/")[2]): each for each in self.wished.sources}
        return named.get(name_in(requirement))

    def day_on(self, resolver: Resolver) -> datetime | None:
        """None where the index gives no dates, since uv would then take nothing from it."""
        releases = Releases(resolver.step_context)
        found = next(filter(None, (releases.newest(line.name) for line in self.wished.lines[:5])), None)
        return None if found and not found.uploaded else self.day
