"""The services of a Compose file, whether or not they have been started."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.snapshot.container import DEFAULT_SHM_BYTES, Container, Document, Service
from doctor.model.snapshot.machine import Machine
from doctor.model.text import did_you_mean
from doctor.places.docker import inspection
from doctor.places.docker.compose import Compose, read_file
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Handle
from doctor.places.docker.host_files import passes
from doctor.places.docker.journal import Journal
from doctor.places.secrets import Secrets
from doctor.stack import gpu_grants

# Prints the file's folder as it was reached and as it really is, and the file's name. A folder means its Compose file.
_LOCATE = """f=$0; case $f in "~/"*) f=$HOME/${f#"~/"};; esac
for n in compose.yaml compose.yml docker-compose.yaml docker-compose.yml; do [ -f "$f/$n" ] && f=$f/$n; done
[ -f "$f" ] && cd -- "$(dirname -- "$f")" >/dev/null && echo && pwd && pwd -P && basename -- "$f\""""


def services_in(
    client: Client, host: Machine, given: Sequence[str], only: Sequence[str], documents: Sequence[Document]
) -> list[Handle]:
    handles: list[Handle] = []
    projects: list[tuple[str, list[str], set[str]]] = []
    for name in given:
        path, real, override = _locate(client, name)
        try:
            settings = read_file(client, path).services.values()
        except DoctorError as error:
            handles.append(_unreadable(client, host, name, error))
            continue
        # A file that could start nothing by itself overrides the one before, as after a second `-f`.
        if projects and settings and not any(s.keys() & {"image", "build", "extends"} for s in settings):
            projects[-1][1].append(path)
        else:
            projects.append((name, [path, *override], {path, real}))
    for name, files, spellings in projects:
        started = [(d, s) for d in documents if (s := inspection.service_of(d)) and spellings & set(s.files)]
        try:
            handles += _of_project(client, host, name, files, started)
        except DoctorError as error:
            handles.append(_unreadable(client, host, name, error))
    names = {handle.machine.address.name("service") for handle in handles}
    if None not in names and (missing := [name for name in only if name not in names]):
        hint = did_you_mean(missing[0], map(str, names))
        raise UsageError(f"There is no service {missing[0]}. {hint}".strip())
    for handle in handles:
        handle.facts.named = handle.facts.named or bool(only)
    return [each for each in handles if not only or each.machine.address.name("service") in (None, *only)]


def not_started(compose: Compose, machine: Machine, service: Service) -> Handle:
    client, name = compose.client, service.name
    settings = compose.settings(name)
    reference, image = compose.image_of(name)
    facts = Container("not started", image=reference, image_id=(image or {}).get("Id", ""), service=service)
    variables = {**inspection.variables_of(image or {}), **compose.variables_of(name)}
    entry_point, arguments = compose.command_of(name, image or {})
    handle = inspection.new_handle(client, machine, facts, image or {}, variables, [*entry_point, *arguments])
    facts.user, handle.folder = str(settings.get("user") or ""), settings.get("working_dir") or ""
    facts.grant, handle.gpu_flags = gpu_grants.of_service(settings, variables, facts.engine)
    facts.runtime = settings.get("runtime") or facts.engine.default_runtime
    facts.read_only = bool(settings.get("read_only"))
    mounts = compose.mounts_of(name)
    in_memory = settings.get("tmpfs") or []
    in_memory = [in_memory] if isinstance(in_memory, str) else in_memory
    points = {mount.destination for mount in mounts} | {path.partition(":")[0] for path in in_memory}
    facts.mount_points = sorted(points)
    if not inspection.is_shared(settings.get("ipc") or "", facts.mount_points):
        facts.shm_bytes = _byte_count(settings.get("shm_size")) or DEFAULT_SHM_BYTES
    # What does not exist yet holds nothing, and mounting a volume would create it.
    volumes = client.run("volume", "ls", "--quiet").split() if any(m.kind == "volume" for m in mounts) else []
    handle.mounts = [
        mount
        for mount in mounts
        if mount.source in volumes or (mount.kind == "bind" and passes(client.host, "-e", mount.source))
    ]
    if image is None:
        how = "build" if "build" in settings else "pull"
        command = f"{client.program} compose {how} {name}"
        machine.unreachable = f"Its image {reference} is not on this host yet. `{command}` gets it."
    return handle


def annotate(handle: Handle) -> None:
    """Adds where its service is written, and what its journal holds. Its files may be gone, or not ours to read."""
    service = handle.facts.service
    assert service
    with contextlib.suppress(DoctorError):
        service.runs = {run.run: run.state for run in Journal.of_service(handle.client.host, service).read()}
    with contextlib.suppress(DoctorError):
        for file in Compose(handle.client, service).files:
            lines = file.lines(service.name)
            service.lines = {**service.lines, **lines, "": service.lines.get("") or lines.get("", "")}
            if profiles := file.services.get(service.name, {}).get("profiles"):
                service.profiles = list(map(str, profiles))


def _of_project(
    client: Client, host: Machine, given: str, files: list[str], started: Sequence[tuple[Document, Service]]
) -> list[Handle]:
    """Where some of it runs, its containers' labels tell how the person calls Compose."""
    project = started[0][1] if started else Service("", "", files, posixpath.dirname(files[0]))
    compose = Compose(client, project)
    handles = inspection.of_containers(client, host, [document for document, _ in started])

    def machine_of(name: str, label: str) -> Machine:
        machine = host.inner("service", label, host.address.inside("compose", given).inside("service", name))
        return replace(machine, id=f"{host.id}/service/{files[0]}/{label}")

    names = [service.name for _, service in started]
    for handle, name in zip(handles, names, strict=True):
        label = name if names.count(name) == 1 else handle.facts.name
        handle.machine = replace(machine_of(name, label), container=handle.facts)
    try:
        for name in compose.config["services"]:
            if name not in names:
                service = replace(project, project=compose.project, name=name)
                handles.append(not_started(compose, machine_of(name, name), service))
    except DoctorError as error:
        handles.append(_unreadable(client, host, given, error))
    return sorted(handles, key=lambda handle: handle.machine.name)


def _locate(client: Client, name: str) -> tuple[str, str, list[str]]:
    """The file by both its paths, and for a folder the override that Compose adds where it is given no `-f`."""
    completed = client.host.run(["sh", "-c", _LOCATE, name])
    if completed.status not in (0, 1):
        raise TransportError(client.host.explain_failure(completed))
    if completed.status:
        raise UsageError(f"There is no Compose file {name} on {client.host.name}.")
    folder, real, file = completed.output.decode(errors="replace").splitlines()[-3:]
    stem = posixpath.join(folder, file.rpartition(".")[0])
    names = [] if name.endswith(file) else [f"{stem}.override.yaml", f"{stem}.override.yml"]
    override = [path for path in names if passes(client.host, "-f", path)]
    return posixpath.join(folder, file), posixpath.join(real, file), override[:1]


def _unreadable(client: Client, host: Machine, name: str, error: DoctorError) -> Handle:
    machine = host.inner("service", name, host.address.inside("compose", name))
    machine.unreachable = str(error)
    return Handle(client, machine, Container("not started", named=True), {}, Secrets({}, {}))


def _byte_count(size: object) -> int | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", str(size).lower())
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else None
