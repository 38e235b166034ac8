"""A project as an environment of a snapshot: resolved for a CPU, read, and with the line behind each package."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from doctor.knowledge.frameworks import rows
from doctor.knowledge.gpus import cpu_beside
from doctor.knowledge.packages import gpu_packages, known
from doctor.model.codec import decode
from doctor.model.errors import DoctorError, UsageError
from doctor.model.findings import Unknown
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.snapshot.machine import Machine
from doctor.model.snapshot.project import Project
from doctor.model.text import command_line, listed
from doctor.progress import Progress
from doctor.projects.checkouts.code import Code
from doctor.projects.files import dockerfile
from doctor.projects.files.conda import is_from_pytorch
from doctor.projects.files.declared import Declared, Install
from doctor.projects.files.locks import locked
from doctor.projects.files.opening import read_project, split_extras
from doctor.projects.files.texts import Files
from doctor.projects.pythons import pythons_for, with_most_wheels
from doctor.projects.resolving import USUAL_GLIBC, Pin, Resolver
from doctor.projects.wheels.layout import GPU_WORDS
from doctor.projects.wheels.reading import Reader
from doctor.remote.probe.environment import journal_facts
from doctor.repair.scratch import scratch_folder
from doctor.repair.wheels import fetch
from doctor.repair.wheels.client import Client
from doctor.repair.wheels.fetch import UnresolvableError
from doctor.stack.requirements import Installed


def environments_of(
    given: str, host: Machine, gpus: Sequence[str] | None, cpus: Sequence[str] = (), python: str | None = None
) -> list[Environment]:
    """One for each CPU that the GPUs sit beside, unless `cpus` names them. With None for GPUs, nothing is fetched."""
    if gpus is None:
        return [replace(blank_for(given, "", ""), project=Project(given))]
    if platform.system() != "Linux":
        raise UsageError("--project needs Linux, since it follows Linux's loader. On Windows, run it in WSL.")
    declared = read_project(given)
    is_local = not (gpus or host.address.path or declared.base)
    glibc = (None if gpus or declared.base else host.platform.glibc) or USUAL_GLIBC
    cpus = [declared.cpu] if declared.cpu else cpus or list(map(cpu_beside, gpus)) or [host.platform.machine]
    progress, found = Progress(), []
    with scratch_folder() as folder:
        reader = Reader(folder, Client(declared.indexes), progress)
        for cpu in dict.fromkeys(cpus):
            declared = declared if cpu == "x86_64" else read_project(given, Files(cpu))
            pythons = [python] if python else pythons_for(declared)[: 1 if declared.python else None]
            blank, project = blank_for(given, pythons[0], cpu), Project(str(declared.file), is_here=is_local)
            if declared.cpu:
                project.origins[""] = f"{declared.file}:{declared.cpu_line} names the platform"
            try:
                resolver = Resolver(pythons[0], cpu, glibc, progress)
                plain = partial(_plain_install, declared, Code.of(declared))
                resolver, pins = with_most_wheels(resolver, pythons, plain)
                blank.python_version = resolver.python
                environment = reader.environment(pins.values(), blank, project)
            except DoctorError as error:
                if isinstance(error, UnresolvableError) and len(set(cpus)) == 1:
                    where = f"for Python {pythons[0]}{' or another' if pythons[1:] else ''} on {cpu}"
                    raise UsageError(f"{declared.file} cannot be resolved {where}. {error}") from None
                found.append(replace(blank, project=project, unreadable=str(error)))
                continue
            add_unread(environment, pins)
            environment.unknowns += _beyond_the_files(declared, environment)
            _trace(environment, declared)
            found.append(environment)
    return found


def _plain_install(declared: Declared, code: Code, resolver: Resolver) -> dict[str, Pin]:
    """Where the files bring no torch: the one that the README or another file names, else the newest."""
    pins = resolver.after(declared.installs)
    hints = [each for each in declared.all_hints if each.torch_lines]
    if "torch" not in pins and hints:
        index = fetch.settings_for(resolver.step_context).torch_index
        hinted = Install(hints[0].torch_lines)
        for own in hints[0].indexes:
            # Only the variant's name is taken from a hint, and never its address.
            if index and (variant := re.search(r"/(cu\d+)/?$", own.url)):
                hinted.indexes = [replace(own, kind="extra", name="", url=f"{index}/{variant[1]}")]
        # A README may name a build that no index has any more.
        with suppress(UnresolvableError):
            pins |= resolver.resolve(hinted, pins)
    is_whole = declared.base is None and not declared.unread and declared.is_folder
    if "torch" not in pins and is_whole and "torch" in code.distributions:
        pins |= resolver.resolve(Install.of(["torch"]), pins)
    return _unless_base_has_torch(declared, pins)


def blank_for(given: str, python: str, cpu: str) -> Environment:
    path = split_extras(given)[0].absolute()
    folder = os.path.normpath(path if path.is_dir() else path.parent)
    state = os.path.join(folder, ".doctor")
    facts = {"name": given, "python": "python", "python_version": python, "kind": "project", "machine": cpu}
    places = {"prefix": folder, "state_folder": state, "site": os.path.join(state, "site-packages")}
    return decode(Environment, facts | places | (journal_facts(state) if os.path.isdir(state) else {}))


def add_unread(environment: Environment, pins: dict[str, Pin]) -> None:
    """A package without a wheel is there by name, so that what requires it is not found wanting."""
    assert environment.project
    for pin in (pin for pin in pins.values() if not pin.url):
        environment.packages.append(Package(pin.name, pin.version or "unknown", environment.site))
        if pin.other_cpus:
            environment.project.foreign[pin.name] = pin.other_cpus[0]
        why = f"{pin.name} has no wheel for Python {environment.python_version} on {environment.machine}."
        environment.unknowns.append(
            Unknown(f"The state of {pin.name}", why, pin.name, _decides(pin.name, environment))
        )


def _decides(name: str, environment: Environment) -> bool:
    """Whether a package that is not read leaves the GPU's verdict open. An extension is built for the GPU at hand."""
    if known(name).role != "extension":
        return True
    may_use_the_gpu = name in rows() or GPU_WORDS.search(name) or re.search("torch|attn|kernel", name)
    return bool(may_use_the_gpu) and not environment.torch


def _unless_base_has_torch(declared: Declared, pins: dict[str, Pin]) -> dict[str, Pin]:
    """An image such as pytorch/pytorch brings a torch of its own, which pip keeps unless a line names another."""
    if declared.base is None or dockerfile.is_plain(declared.base):
        return pins
    named = {line.name for line in declared.lines if line.requirement.specifier or line.requirement.url}
    return pins if named & {"torch", "vllm", "sglang"} else {}


def _beyond_the_files(declared: Declared, environment: Environment) -> Iterator[Unknown]:
    if declared.base is not None and not dockerfile.is_plain(declared.base):
        why = f"A Dockerfile does not say. To scan it: doctor --image {declared.base}"
        yield Unknown(f"What the image {declared.base} holds", why)
    # With no GPU package in sight, whatever was not read may be the one.
    is_open = not gpu_packages(environment)
    for each in declared.unread:
        yield Unknown(f"What {each.where} installs", each.why, needed=is_open or not each.is_minor)
    for source in declared.sources:
        if not (source.is_read or environment.package(source.name or "")):
            why = f"It is named in {source.where}, and cannot be read without a build."
            name = source.name or source.address
            is_needed = is_open or _decides(name.rpartition("/")[2], environment)
            yield Unknown(f"The state of {name}", why, needed=is_needed)
    for install in (each for each in declared.installs if each.conda and each.torch_lines):
        assert install.conda
        cuda = (environment.torch and environment.torch.cuda) or ""
        if not (is_from_pytorch(install.conda) and install.conda.cuda in ("", cuda)):
            why = "conda's own build was not read. The same release from PyPI was judged in its place."
            yield Unknown(f"Which torch {install.torch_lines[0].where} installs", why)
    if is_open and (others := [each.file for each in declared.others if not each.is_empty]):
        why = f"It is no part of a plain install. To judge it: {command_line(['doctor', '--project', str(others[0])])}"
        yield Unknown(f"What {others[0]} installs", why)
    elif is_open and declared.is_empty and not declared.unread and declared.base is None:
        yield Unknown(f"What {declared.folder} needs", "Its files name no package.")
    if extras := sorted(declared.other_extras, key=lambda name: not declared.other_extras[name]):
        why = f"They were not selected. To judge one: --project '{declared.folder}[{extras[0]}]'"
        is_needed = is_open and declared.other_extras[extras[0]]
        yield Unknown(f"The state of the extras {listed(extras[:6])}", why, needed=is_needed)


def _trace(environment: Environment, declared: Declared) -> None:
    assert environment.project
    installed, origins = Installed(environment), environment.project.origins
    lines = [line for install in reversed(declared.installs) for line in install.lines]
    lines += [line for each in declared.all_hints for line in each.torch_lines]
    for line in lines:
        origins.setdefault(line.name, f"{line.where} asks for {line.requirement}")
    for line in lines:
        for name in installed.reachable(line.name):
            origins.setdefault(name, f"{line.where} asks for {line.requirement}, which brings {name}")
    if environment.torch:
        origins.setdefault(
            "torch", "its code imports torch, which its files do not name, so the newest is judged"
        )
    locks = {install.lock.file for install in declared.installs if install.lock} | {declared.file}
    for pin in (pin for lock in locks if lock.suffix == ".lock" for pin in locked(Files(), lock)):
        origin = origins.get(pin.name)
        if origin and not origin.startswith(str(pin.file)) and "; " not in origin:
            origins[pin.name] += f"; {pin.where} locks it"
