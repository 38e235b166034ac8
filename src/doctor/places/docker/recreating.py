"""Creates a service's containers again, and copies what they wrote outside their volumes."""

import re
from collections.abc import Sequence

from doctor.model.errors import DoctorError
from doctor.model.snapshot.container import Document, Service
from doctor.model.snapshot.machine import Machine
from doctor.model.text import listed
from doctor.places.docker import host_files, inspection, layer
from doctor.places.docker.compose import Compose
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Handle

_TIMEOUT_SECONDS = 1800
# The proxies of the client's configuration, Compose 1's note to Swarm, and Podman's defaults.
_ADDED_BY_THE_ENGINE = r"(?i).*_proxy|affinity:container|container|HOSTNAME|HOME|TERM|PATH"


class Recreation:
    """An image has no service, and so no containers to create again."""

    def __init__(self, client: Client, host: Machine, service: Service | None, folder: str) -> None:
        self._client, self._host, self._service = client, host, service
        self._saved = f"{folder}/layers"

    def compose(self) -> Compose:
        """It reads the files as they are now."""
        assert self._service
        return Compose(self._client, self._service)

    def containers(self) -> list[Handle]:
        documents = self.compose().containers() if self._service else []
        return inspection.of_containers(self._client, self._host, documents)

    def running(self) -> list[bool]:
        """For each container, whether it is meant to be running."""
        return [handle.is_running or handle.facts.crashed for handle in self.containers()]

    def deleted_files(self) -> str | None:
        """A sentence on what a new container would have again. The engine cannot remove files before a start."""
        layers = (layer.read(handle, _TIMEOUT_SECONDS) for handle in self.containers())
        if deleted := sorted({path for each in layers for path in each.deleted}):
            name = self.compose().service.name
            return f"{name} has deleted {some_of(deleted)}, which a new container would have again."
        return None

    def refuse_losses(self) -> None:
        """Before an undo."""
        if why := self.deleted_files():
            raise DoctorError(
                f"{why} To undo it anyway, first save what you need from the container, and remove the container."
            )
        for handle in self.containers():
            if why := why_drifted(self.compose(), handle, self._client.image(handle.facts.image_id) or {}):
                raise DoctorError(why)

    def save_layers(self) -> None:
        """Stops the containers first. An earlier copy stays: it is from before any change."""
        if not self._is_saved():
            self._save(self.containers(), self._saved)

    def save_later_writes(self) -> None:
        """After an interrupted run, the new containers may have worked for days. One that never started has not."""
        handles = self.containers()
        if not self._is_saved():
            self._save(handles, self._saved)
        elif all(handle.facts.state != "created" for handle in handles):
            self._save(handles, f"{self._saved}/later")

    def _is_saved(self) -> bool:
        return host_files.passes(self._client.host, "-d", self._saved)

    def _save(self, handles: Sequence[Handle], folder: str) -> None:
        partial = f"{folder}.part"
        alive = [s.facts.id for s in handles if s.facts.state in ("running", "restarting", "paused")]
        try:
            if alive:
                self._client.run("stop", *alive, seconds=_TIMEOUT_SECONDS)
            for number, handle in enumerate(handles):
                layer.save(handle, layer.read(handle, _TIMEOUT_SECONDS).written, f"{partial}/{number}")
            self._client.script('mkdir -p "$1" && rm -rf "$2" && mv "$1" "$2"', partial, folder)
        except BaseException as error:
            host_files.call(self._client.host, "remove", path=partial)
            if alive:
                self._client.attempt("start", *alive)
            if isinstance(error, DoctorError):
                raise DoctorError(f"What it wrote outside its volumes could not be saved. {error}") from error
            raise

    def recreate(self, running: Sequence[bool], must_start: bool) -> None:
        """From the Compose files as they are now. Compose hands the volumes on, anonymous ones too."""
        if not running or not self._is_saved():
            return
        name = self.compose().service.name
        flags = ["--no-start", "--no-deps", "--no-build", "--force-recreate"]
        flags += ["--scale", f"{name}={len(running)}"] if len(running) > 1 else []
        self.compose().run("up", *flags, name, seconds=_TIMEOUT_SECONDS)
        handles = self.containers()
        for number, handle in enumerate(handles):
            try:
                layer.restore(handle, f"{self._saved}/{number}")
                layer.restore(handle, f"{self._saved}/later/{number}")
            except DoctorError as error:
                kept = f"What the container had written is kept in {self._saved}."
                raise DoctorError(f"{error} {kept}") from error
        if ids := [handle.facts.id for handle, wanted in zip(handles, running, strict=False) if wanted]:
            run = self._client.run if must_start else self._client.attempt
            run("start", *ids, seconds=_TIMEOUT_SECONDS)

    def forget_layers(self) -> None:
        if self._service:
            host_files.call(self._client.host, "remove", path=self._saved)


def some_of(paths: Sequence[str]) -> str:
    return listed([*paths[:4], f"{len(paths) - 4} more"] if len(paths) > 5 else paths)


def why_drifted(compose: Compose, handle: Handle, image: Document) -> str | None:
    if drift := _drift(compose, handle, image):
        return (
            f"{compose.service.name} was started with {drift} than Compose gives it now, and would lose that "
            "setting. Run doctor with the variables that you start it with, or recreate it first."
        )
    return None


def _drift(compose: Compose, handle: Handle, image: Document) -> str | None:
    """What a new container would get otherwise than this one did, such as a token that only another shell had."""
    name = compose.service.name
    given = {**inspection.variables_of(image), **compose.variables_of(name)}
    names = {*given, *(key for key in handle.variables if not re.fullmatch(_ADDED_BY_THE_ENGINE, key))}
    if other := sorted(key for key in names if given.get(key, "") != handle.variables.get(key, "")):
        return f"other values of {listed(other)}"
    if [word for part in compose.command_of(name, image) for word in part] != list(handle.command):
        return "another command"
    present = {mount.destination: mount.source for mount in handle.mounts}
    wanted = {mount.destination: mount.source for mount in compose.mounts_of(name) if mount.source}
    moved = [path for path, source in wanted.items() if not _same(source, present.get(path))]
    return f"something else mounted at {listed(moved)}" if moved else None


def _same(written: str, mounted: str | None) -> bool:
    """Docker Desktop mounts a folder under a path of its own."""
    return mounted is not None and (mounted.endswith(written.rstrip("/")) or "docker-desktop" in mounted)
