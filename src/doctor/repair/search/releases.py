"""Asks the index, through uv, which releases have a wheel for the environment, and when they came out."""

from collections.abc import Container
from datetime import datetime
from typing import NamedTuple

from packaging.version import Version

from doctor.model.errors import DoctorError
from doctor.repair.change import StepContext
from doctor.repair.wheels import fetch
from doctor.repair.wheels.resolving import name_in

_LOOKUP_SECONDS = 120
_SERIES_ONE_BY_ONE = 12


class Release(NamedTuple):
    version: Version
    # None where the index does not say.
    uploaded: datetime | None


class Releases:
    def __init__(self, step_context: StepContext, private: Container[str] = ()) -> None:
        """The `private` packages are not the index's, and so have no releases."""
        self._step_context, self._private = step_context, private

    def newest(self, requirement: str, as_of: datetime | None = None) -> Release | None:
        return self._ask(requirement, *(["--exclude-newer", as_of.isoformat()] if as_of else []))

    def oldest(self, requirement: str) -> Release | None:
        return self._ask(requirement, "--resolution", "lowest-direct")

    def below(self, name: str, version: Version, floor: Version | None, most: int) -> list[Version]:
        """The release before this one, and then the last of each series: `most` in all, or that many below `floor`."""
        found: list[Version] = []
        limit = version.public
        while len([v for v in found if floor is None or v < floor]) < most and len(found) < 100:
            release = self.newest(f"{name}<{limit}")
            if release is None:
                break
            found.append(release.version)
            major, minor = release.version.major, release.version.minor
            # A package with a series every week has hundreds, so the steps grow until its next major version.
            is_far = sum(each.major == major for each in found) >= _SERIES_ONE_BY_ONE and minor > 3
            limit = (
                f"{major}.{minor * 3 // 4}"
                if is_far and not release.version.epoch
                else _series(release.version)
            )
        return found

    def _ask(self, requirement: str, *flags: str) -> Release | None:
        if name_in(requirement) in self._private:
            return None
        try:
            packages = fetch.locked(self._step_context, [requirement], *flags, seconds=_LOOKUP_SECONDS)
        except DoctorError as error:
            # With a date, an index that gives no upload times seems to hold no release at all.
            if isinstance(error, fetch.IndexUnreachableError) and "--exclude-newer" not in flags:
                raise
            return None
        return next(map(_release, packages), None)


def _release(package: fetch.Locked) -> Release:
    times = [wheel.get("upload-time") for wheel in package.get("wheels", [])]
    return Release(Version(package["version"]), min(filter(None, times), default=None))


def _series(version: Version) -> str:
    numbers = (*version.release, 0, 0)
    epoch = f"{version.epoch}!" if version.epoch else ""
    return epoch + ".".join(map(str, numbers[: 3 if numbers[:2] == (0, 0) else 2]))
