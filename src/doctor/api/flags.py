"""The flags that name places, which come from the providers."""

from collections.abc import Mapping, Sequence

from doctor.model.errors import UsageError
from doctor.places.provider import Flag
from doctor.places.registry import providers


def place_flags(of_hosts: bool | None = None) -> list[Flag]:
    """Those that lead to hosts, those that lead into one, or both with the second first."""
    if of_hosts is None:
        return [*place_flags(False), *place_flags(True)]
    return [flag for provider in providers() if provider.is_host == of_hosts for flag in provider.flags]


def kind_of_hosts(given: Mapping[str, Sequence[str]]) -> str:
    """The flag that names the hosts. With a cluster's flag, --ssh is only the way to it."""
    chosen = []
    for provider in providers():
        used = [flag for flag in provider.flags if provider.is_host and given.get(flag.kind)]
        if used and all(flag.is_option for flag in used):
            needed = " or ".join(f"--{flag.kind}" for flag in provider.flags if not flag.is_option)
            raise UsageError(f"--{used[0].kind} goes with {needed}.")
        chosen += [flag.kind for flag in used if not flag.is_option and flag.kind != "ssh"][:1]
    if len(chosen) > 1:
        raise UsageError(f"--{chosen[0]} and --{chosen[1]} name different clusters. Scan one at a time.")
    return chosen[0] if chosen else "ssh"
