"""Turns what `docker inspect` prints into facts."""

import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from doctor.advice.run_command import run_flags
from doctor.model.snapshot.container import DEFAULT_SHM_BYTES, Container, Document, Service, State
from doctor.model.snapshot.machine import Machine
from doctor.places.docker.engine import Client, machine_of
from doctor.places.docker.handle import Handle, Mount
from doctor.places.secrets import Secrets
from doctor.remote.system.variables import reportable
from doctor.stack import gpu_grants

BASE_LABEL = "gpu-stack-doctor.base"
BASE_ID_LABEL = "gpu-stack-doctor.base-id"
COMPOSE_LABEL = "com.docker.compose."
_START_SECONDS = 60
# The key that tells what a mount of each kind comes from.
_SOURCES = {"bind": "Source", "volume": "Name"}
_STATES: dict[str, State] = {
    "running": "running",
    "paused": "paused",
    "restarting": "restarting",
    "created": "created",
    "configured": "created",
}


def of_containers(client: Client, host: Machine, documents: Sequence[Document]) -> list[Handle]:
    ids = sorted({document["Image"] for document in documents})
    images = {image["Id"]: image for image in client.inspect("image", ids)}
    return [of_container(client, host, d, images.get(d["Image"], {})) for d in documents]


def of_container(client: Client, host: Machine, document: Document, image: Document) -> Handle:
    config, settings, state = document["Config"], document["HostConfig"], document["State"]
    name = document["Name"].lstrip("/")
    command = [document["Path"], *(document.get("Args") or ())]
    facts = Container(
        "restarting" if _keeps_restarting(document) else _STATES.get(state["Status"], "exited"),
        id=document["Id"],
        name=name,
        image=config["Image"],
        image_id=document["Image"],
        exit_code=state.get("ExitCode", 0),
        user=config.get("User", ""),
        runtime=settings.get("Runtime", ""),
        read_only=bool(settings.get("ReadonlyRootfs")),
        auto_remove=bool(settings.get("AutoRemove")),
        # From Windows its Compose files are not edited, so it is like any container.
        service=service_of(document) if client.host.is_posix else None,
    )
    handle = new_handle(client, host.inner("container", name), facts, image, variables_of(document), command)
    mounts = document.get("Mounts") or ()
    handle.mounts = sorted(
        Mount(each["Destination"], each["Type"], each[_SOURCES[each["Type"]]], each.get("RW", True))
        for each in mounts
        if each["Type"] in _SOURCES
    )
    handle.folder, handle.started_at = config.get("WorkingDir", ""), state.get("StartedAt", "")
    handle.start_error, handle.finished_at = state.get("Error", ""), state["FinishedAt"]
    facts.mount_points = sorted({*(mount["Destination"] for mount in mounts), *(settings.get("Tmpfs") or ())})
    facts.grant, handle.gpu_flags = gpu_grants.of_container(document, handle.variables)
    if not is_shared(settings.get("IpcMode") or "", facts.mount_points):
        facts.shm_bytes = settings.get("ShmSize") or DEFAULT_SHM_BYTES
    if facts.service is None:
        flags, arguments = run_flags(document, image, handle.gpu_flags)
        facts.run_flags = list(map(handle.secrets.hide, flags))
        facts.run_arguments = list(map(handle.secrets.hide, arguments))
    return handle


def of_image(client: Client, host: Machine, name: str, image: Document) -> Handle:
    config = image.get("Config") or {}
    facts = Container("image", named=True, image=name, image_id=image["Id"], user=config.get("User", ""))
    command = [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]
    handle = new_handle(client, host.inner("image", name), facts, image, variables_of(image), command)
    handle.gpu_flags = gpu_grants.all_gpus(facts.engine)
    return handle


def new_handle(
    client: Client,
    machine: Machine,
    facts: Container,
    image: Document,
    variables: dict[str, str],
    command: Sequence[str],
) -> Handle:
    secrets = Secrets(variables, variables_of(image), command)
    facts.engine = client.engine
    facts.image_machine = machine_of(image.get("Architecture", ""))
    facts.base = labels_of(image).get(BASE_LABEL)
    if facts.base and (base := client.image(facts.base)):
        facts.base_rebuilt = base["Id"] != labels_of(image).get(BASE_ID_LABEL)
    facts.variables = reportable(variables)
    facts.command = [secrets.hide(word) for word in command]
    machine.container = facts
    return Handle(client, machine, facts, variables, secrets, command=command)


def service_of(document: Document) -> Service | None:
    labels = {name.removeprefix(COMPOSE_LABEL): value for name, value in labels_of(document).items()}
    # An image that Compose built hands some of these labels down to any container, and `compose run` is no service.
    if labels.get("oneoff") != "False" or not {"project", "service", "project.config_files"} <= labels.keys():
        return None
    folder = _seen_from_wsl(labels.get("project.working_dir", ""))

    def paths(label: str) -> list[str]:
        given = filter(None, labels.get(label, "").split(","))
        return [posixpath.join(folder, _seen_from_wsl(path)) for path in given]

    legacy = labels.get("version", "").startswith("1.")
    files = paths("project.config_files")
    if legacy and files:
        # Compose 1 records the paths as they were typed, which may have been in another folder.
        typed = posixpath.join(folder, posixpath.dirname(labels["project.config_files"].split(",")[0]))
        files = [posixpath.join(folder, posixpath.relpath(path, typed)) for path in files]
    files = [posixpath.normpath(path) for path in files]
    env_files = paths("project.environment_file")
    return Service(labels["project"], labels["service"], files, folder, env_files, legacy=legacy)


def _keeps_restarting(document: Document) -> bool:
    """Under a restart policy, a server that crashes as it starts is running most of the time."""
    state = document["State"]
    if state["Status"] != "running" or not document.get("RestartCount"):
        return False
    return time.time() - datetime.fromisoformat(state["StartedAt"]).timestamp() < _START_SECONDS


def _seen_from_wsl(path: str) -> str:
    """With Docker Desktop, Compose may have been run in Windows."""
    if drive := re.match(r"([A-Za-z]):\\", path):
        return f"/mnt/{drive[1].lower()}" + path[2:].replace("\\", "/")
    if share := re.match(r"\\\\wsl(\$|\.localhost)\\[^\\]+", path):
        return path[share.end() :].replace("\\", "/")
    return path


def is_shared(ipc: str, mount_points: Sequence[str]) -> bool:
    """Whether /dev/shm comes from somewhere else, so that its size is no setting of this container."""
    is_mounted = "/dev/shm" in mount_points or "/dev" in mount_points
    return is_mounted or ipc.startswith(("host", "container:", "service:"))


def variables_of(document: Document) -> dict[str, str]:
    entries = (entry.partition("=") for entry in (document.get("Config") or {}).get("Env") or ())
    return {name: value for name, equals, value in entries if equals}


def labels_of(document: Document) -> Mapping[str, str]:
    return (document.get("Config") or {}).get("Labels") or {}
