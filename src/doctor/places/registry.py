"""Finds the providers, and the one for a machine."""

import os
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from doctor.model.errors import UsageError
from doctor.places.provider import Provider

if TYPE_CHECKING:
    from doctor.model.snapshot.machine import Machine

_NOT_PROVIDERS = ("environment", "login", "provider", "registry", "scanning", "secrets")


@cache
def providers() -> list[Provider]:
    # pkgutil would list them too, and is slow to import.
    files = (name.removesuffix(".py") for name in os.listdir(os.path.dirname(__file__)) if name[0].isalpha())
    names = sorted(name for name in files if name.isidentifier() and name not in _NOT_PROVIDERS)
    return [import_module(f"{__package__}.{name}").PROVIDER for name in names]


def provider_for(kind: str, name: str = "") -> Provider:
    claiming = [provider for provider in providers() if provider.claims(kind, name)]
    with_flag = [provider for provider in providers() for flag in provider.flags if flag.kind == kind]
    if not (claiming or with_flag):
        raise UsageError(f"This release of doctor has no --{kind}.")
    return (claiming or with_flag)[0]


def provider_of(machine: "Machine") -> Provider:
    """The machine that doctor runs on needs nothing but what every provider has."""
    return provider_for(*machine.address.path[-1]) if machine.address.path else Provider()
