"""Probes containers side by side. Those that are alike share one probe."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.findings import Unknown
from doctor.model.snapshot.machine import Machine
from doctor.model.text import listed
from doctor.places.docker import layer
from doctor.places.docker.handle import Handle
from doctor.places.docker.own_python import with_own_python
from doctor.transport import payload
from doctor.transport.container import ContainerTransport, ImageTransport, PythonMissingError
from doctor.transport.fan_out import fan_out
from doctor.transport.probe_request import PROBE_ENTRY, request_for
from doctor.transport.probing import with_facts

AT_ONCE = 8
# sshd allows ten commands on a connection: one for each group, and two for each member.
_AT_ONCE_OVER_SSH = 3
_LARGEST_COPIED_LAYER = 400
_PROGRAMS_ENTRY = "doctor.remote.probe.programs:main"
_FINGERPRINT_ENTRY = "doctor.remote.probe.fingerprint:main"
Inside = ContainerTransport | ImageTransport


class Prober:
    def __init__(
        self, host: Machine, pythons: Sequence[str], seconds: float, programs: Sequence[str] = ()
    ) -> None:
        self._host, self._pythons, self._seconds, self._programs = host, pythons, seconds, programs

    def probe_all(self, handles: Sequence[Handle], on_done: Callable[[Handle], None]) -> None:
        """Fills in each handle's machine."""
        groups: dict[str, list[Handle]] = {}
        for handle in handles:
            groups.setdefault(_likeness(handle), []).append(handle)
        at_once = _AT_ONCE_OVER_SSH if self._host.address.ssh else AT_ONCE

        def probe_first(group: list[Handle]) -> list[tuple[Handle, Machine, Any]]:
            first = self._probed(group[0])
            digest = self._fingerprint(group[0], first) if len(group) > 1 else None
            finish(group[0], _as(group[0], first))
            return [(handle, first, digest) for handle in group[1:]]

        def finish(handle: Handle, machine: Machine) -> None:
            handle.machine = self._with_own_layer(handle, machine)
            on_done(handle)

        others = [other for rest in fan_out(probe_first, list(groups.values()), at_once) for other in rest]
        fan_out(lambda other: finish(other[0], self._like(*other)), others, at_once)

    def probe(self, handle: Handle) -> Machine:
        if handle.double:
            return self._ask(handle, handle.double)
        return self._with_own_layer(handle, self._probed(handle))

    @contextlib.contextmanager
    def reach(self, handle: Handle) -> Iterator[Inside]:
        """It, or where it does not run, a throw-away container with its mounts and the software of its own layer."""
        if handle.double or handle.is_running:
            yield handle.double or handle.in_place(self._pythons)
        elif (own := layer.read(handle, self._seconds)).changes_software:
            with self._with_layer(handle, own) as inside:
                yield inside
        else:
            yield handle.throw_away(self._pythons, gpu=handle.facts.probed_with_gpu)

    def double(self, handle: Handle, sites: Sequence[str]) -> AbstractContextManager[ContainerTransport]:
        """The same, kept open, and free to write to the mounts that hold these folders."""
        return self._with_layer(handle, layer.read(handle, self._seconds), sites)

    def staging_container(self, handle: Handle) -> AbstractContextManager[ContainerTransport]:
        """A throw-away container of its image, where root stages the files of a derived image."""
        return handle.throw_away(self._pythons, mounts=False).kept_open(user="0")

    def _probed(self, handle: Handle) -> Machine:
        machine, facts = handle.machine, handle.facts
        if machine.unreachable or not facts.image_id:
            return machine
        if facts.state == "paused":
            why = f"It is paused. `{facts.engine.program} unpause {facts.name}` lets it be scanned."
            return replace(machine, unreachable=why)
        try:
            if handle.is_running:
                facts.probed_with_gpu = facts.grant is not None
                return self._ask(handle, handle.in_place(self._pythons))
            return self._in_throw_away(handle)
        except TransportError as error:
            if handle.is_running and has_ended(handle):
                return self._probed(handle)
            if isinstance(error, PythonMissingError) and (found := self._programs_alone(handle)):
                return found
            why = handle.secrets.hide(str(error))
            known = {facts.image_machine, facts.engine.machine} - {""}
            if len(known) > 1 and not isinstance(error, PythonMissingError):
                why = f"Its programs are for {facts.image_machine}, and do not run on this {facts.engine.machine} host."
            return replace(machine, unreachable=why)

    def _in_throw_away(self, handle: Handle) -> Machine:
        """Goes without what keeps it from starting: first the GPU, and then the mounts."""
        facts = handle.facts
        if handle.gpu_flags and self._host.driver.libcuda.works and facts.engine.gives_gpus:
            with contextlib.suppress(TransportError):
                machine = self._ask(handle, handle.throw_away(self._pythons, gpu=True))
                facts.probed_with_gpu = True
                return machine
        try:
            return self._ask(handle, handle.throw_away(self._pythons))
        except TransportError as error:
            if not handle.mounts or "mount" not in str(error):
                raise
            machine = self._ask(handle, handle.throw_away(self._pythons, mounts=False))
            machine.unknowns.append(Unknown("What its mounts hold", handle.secrets.hide(str(error))))
            handle.mounts = []
            return machine

    def _request(self, handle: Handle) -> dict[str, Any]:
        command = "".join(handle.command[:1])
        return request_for(self._pythons, self._seconds, self._programs, hints=handle.hints, command=command)

    def _programs_alone(self, handle: Handle) -> Machine | None:
        """Of a container without Python, such as Ollama's. None where it holds no GPU program, or cannot be read."""
        facts = handle.facts
        host = handle.client.host
        if self._pythons or not (facts.named or facts.grant) or not (host.is_local and host.is_posix):
            return None
        try:
            transport = with_own_python(handle.throw_away())
            reply = payload.call(transport, _PROGRAMS_ENTRY, self._request(handle), self._seconds)
            machine = _with_reply(handle, reply)
        except TransportError:
            return None
        facts.probed_with_gpu = False
        return machine if machine.programs else None

    def _ask(self, handle: Handle, transport: Inside) -> Machine:
        return _with_reply(handle, transport.ask(PROBE_ENTRY, self._request(handle), self._seconds + 2))

    def _like(self, handle: Handle, first: Machine, digest: Any) -> Machine:
        if not handle.is_running:
            return _as(handle, first)
        own = self._fingerprint(handle, first) if digest else None
        if not own or own["digest"] != digest["digest"]:
            return self._probed(handle)
        machine = _as(handle, first)
        process_of = dict(zip(digest["processes"], own["processes"], strict=False))
        machine.environments = [replace(e, process=process_of.get(e.process)) for e in machine.environments]
        return machine

    def _fingerprint(self, handle: Handle, first: Machine) -> Any:
        if not handle.is_running or first.unreachable:
            return None
        request = {"paths": sorted(set(_sources(first)))}
        try:
            reply = handle.in_place(self._pythons).ask(_FINGERPRINT_ENTRY, request, self._seconds)
        except TransportError:
            return None
        return reply if isinstance(reply, dict) and "digest" in reply else None

    def _with_own_layer(self, handle: Handle, machine: Machine) -> Machine:
        facts = handle.facts
        wanted = facts.named or facts.grant or machine.environments
        if machine.programs and not machine.environments:
            return machine
        if facts.state not in ("exited", "restarting") or machine.unreachable or not wanted:
            return machine
        try:
            own = layer.read(handle, self._seconds)
            if not own.changes_software:
                return machine
            with self._with_layer(handle, own) as inside:
                return self._ask(handle, inside)
        except UsageError:
            raise
        except DoctorError as error:
            # Its image's packages may not be the ones that it has.
            why = f"What it wrote to its own layer can be read only while it runs. {error}"
            return replace(machine, environments=[], unknowns=[Unknown("Which packages it holds", why)])

    @contextlib.contextmanager
    def _with_layer(
        self, handle: Handle, own: layer.Layer, writing: Sequence[str] = ()
    ) -> Iterator[ContainerTransport]:
        if len(own.software) > _LARGEST_COPIED_LAYER:
            raise DoctorError(f"It has changed {listed(own.software[:2])}, and too much else to copy.")
        transport = handle.throw_away(self._pythons, gpu=handle.facts.probed_with_gpu, writing=writing)
        with transport.kept_open() as inside:
            layer.copy(handle.client, handle.facts.id, inside.name, own.software, self._seconds)
            if own.deleted:
                inside.as_root().run([*inside.python(), *payload.script("remove_paths"), *own.deleted])
            yield inside


def has_ended(handle: Handle) -> bool:
    """Whether it stopped while it was being probed. If so, its facts say that from now on."""
    for document in handle.client.inspect("container", [handle.facts.id]):
        state = document["State"]
        if state["Status"] in ("exited", "restarting") or state["StartedAt"] != handle.started_at:
            handle.facts.state = "exited" if state["Status"] == "exited" else "restarting"
            handle.facts.exit_code, handle.facts.probed_with_gpu = state["ExitCode"], False
            return True
    return False


def _with_reply(handle: Handle, reply: Any) -> Machine:
    try:
        machine = with_facts(handle.machine, reply)
    except UsageError as error:
        raise UsageError(f"In {handle.machine.name}, {error}") from error
    # An image's VIRTUAL_ENV is not the environment that the person has activated.
    machine.environments = [
        replace(e, active=False, started_from="the container") for e in machine.environments
    ]
    return machine


def _likeness(handle: Handle) -> str:
    facts = handle.facts
    if handle.machine.unreachable or not facts.image_id or facts.state == "paused":
        return handle.machine.id
    # A running container's fingerprint covers what its mounts hold.
    mounts = [mount.destination for mount in handle.mounts] if handle.is_running else handle.mounts
    setting = (facts.image_id, facts.user, facts.variables, handle.folder, handle.hints, handle.gpu_flags)
    return repr((handle.is_running, setting, mounts))


def _as(handle: Handle, probed: Machine) -> Machine:
    """The handle's machine, with the facts of one that is like it."""
    own = handle.machine
    handle.facts.probed_with_gpu = bool(probed.container and probed.container.probed_with_gpu)
    identity: dict[str, Any] = {"id": own.id, "name": own.name, "kind": own.kind, "address": own.address}
    return replace(probed, **identity, container=handle.facts, unknowns=list(probed.unknowns))


def _sources(machine: Machine) -> Iterator[str]:
    """The files and folders that its facts were read from."""
    for environment in machine.environments:
        yield from (environment.python, environment.site, f"{environment.state_folder}/runs")
        yield from (f"{environment.state_folder}/runs/{run}/journal.json" for run in environment.runs)
        for package in environment.packages:
            for library in package.libraries:
                path = posixpath.join(package.location, library.path)
                yield from (path, posixpath.dirname(path))
            if package.name.startswith("nvidia-"):
                component = package.name.removeprefix("nvidia-").rpartition("-cu")[0].replace("-", "_")
                yield f"{package.location}/nvidia/{component or 'cu13'}/lib"
        if environment.triton:
            yield from (ptxas.path for ptxas in environment.triton.assemblers if ptxas.path)
        yield from (toolkit.nvcc or toolkit.home for toolkit in environment.toolkits)
    yield from (program.name for program in machine.programs)
    yield "/usr/local"
