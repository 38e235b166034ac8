"""Runs the person's own Compose, which alone knows what their files add up to."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from doctor.model.errors import DoctorError
from doctor.model.snapshot.container import Document, Service
from doctor.places.docker import host_files
from doctor.places.docker.compose_file import ComposeFile, ComposeFileError, load
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Mount
from doctor.places.docker.inspection import COMPOSE_LABEL, service_of

_PLUGIN_FIRST = (
    'if "$0" compose version >/dev/null 2>&1; then exec "$0" compose "$@"; fi; exec "$0-compose" "$@"'
)
_LEGACY_FIRST = (
    'if command -v "$0-compose" >/dev/null; then exec "$0-compose" "$@"; fi; exec "$0" compose "$@"'
)
_NOT_INSTALLED = 127


class Compose:
    def __init__(self, client: Client, service: Service) -> None:
        """For the project that this service is in."""
        self.client = client
        self.service = service

    @cached_property
    def files(self) -> list[ComposeFile]:
        return [read_file(self.client, path) for path in self.service.files]

    @cached_property
    def config(self) -> Document:
        """With variables filled in and every profile on."""
        config = load(self.run("config"))
        if not isinstance(config, dict) or not isinstance(config.get("services"), dict):
            raise ComposeFileError(f"{self.service.files[0]} defines no service.")
        return config

    @property
    def project(self) -> str:
        """Compose 1 does not print it."""
        by_folder = re.sub(r"[^-_a-z0-9]", "", posixpath.basename(self.service.folder).lower())
        return self.service.project or str(self.config.get("name") or by_folder)

    def settings(self, name: str) -> Document:
        if name not in self.config["services"]:
            raise ComposeFileError(f"{self.service.files[0]} no longer has a service {name}.")
        return dict(self.config["services"][name])

    def image_of(self, name: str) -> tuple[str, Document | None]:
        named = self.settings(name).get("image")
        names = [named] if named else [f"{self.project}{separator}{name}" for separator in "-_"]
        images = ((reference, self.client.image(reference)) for reference in names)
        return next((found for found in images if found[1]), (names[0], None))

    def variables_of(self, name: str) -> dict[str, str]:
        listed = self.settings(name).get("environment") or {}
        return {key: unescaped(str(value)) for key, value in listed.items() if value is not None}

    def command_of(self, name: str, image: Document) -> tuple[list[str], list[str]]:
        """The entry point and its arguments."""
        settings, defaults = self.settings(name), image.get("Config") or {}
        own = [
            None if settings.get(key) is None else list(map(unescaped, words(settings[key])))
            for key in ("entrypoint", "command")
        ]
        if own[0] is not None:
            return own[0], own[1] or []
        return defaults.get("Entrypoint") or [], (defaults.get("Cmd") or []) if own[1] is None else own[1]

    def mounts_of(self, name: str) -> list[Mount]:
        """An anonymous volume has no source."""
        mounts = []
        for entry in self.settings(name).get("volumes") or ():
            if isinstance(entry, str):
                source, target, *options = entry.split(":") if ":" in entry else ["", entry]
                kind = "bind" if source.startswith("/") else "volume"
                is_read_only = "ro" in "".join(options).split(",")
                entry = {"type": kind, "source": source, "target": target, "read_only": is_read_only}
            source = entry.get("source") or ""
            if entry["type"] == "volume" and source:
                declared = (self.config.get("volumes") or {}).get(source) or {}
                usual = source if declared.get("external") else f"{self.project}_{source}"
                source = declared.get("name") or usual
            target = entry["target"].rstrip("/")
            mounts.append(Mount(target, entry["type"], source, writable=not entry.get("read_only")))
        return mounts

    def containers(self) -> list[Document]:
        """Those of the one service."""
        labels = {"project": self.project, "service": self.service.name}
        filters = [f"--filter=label={COMPOSE_LABEL}{name}={value}" for name, value in labels.items()]
        ids = self.client.run("ps", "--all", "--quiet", *filters).split()
        documents = filter(service_of, self.client.inspect("container", ids))
        return sorted(documents, key=lambda document: document["Name"])

    def run(self, *arguments: str, seconds: float = 120) -> str:
        service = self.service
        services = (settings for file in self.files for settings in file.services.values())
        profiles = {name for settings in services for name in settings.get("profiles") or ()}
        flags = [
            *(["--project-name", service.project] if service.project else []),
            *("--project-directory", service.folder),
            *_each("--file", service.files),
            *_each("--env-file", service.env_files),
            *_each("--profile", sorted(map(str, profiles))),
        ]
        script = f"unset COMPOSE_REMOVE_ORPHANS; {_LEGACY_FIRST if service.legacy else _PLUGIN_FIRST}"
        command = ["sh", "-c", script, self.client.program, *flags, *arguments]
        completed = self.client.host.run(command, seconds)
        if completed.status == _NOT_INSTALLED:
            raise ComposeFileError(f"Docker Compose is not installed on {self.client.host.name}.")
        if completed.status:
            lines = [line for line in completed.errors.splitlines() if "level=warning" not in line]
            said = " ".join(list(filter(str.strip, lines))[-2:])
            raise ComposeFileError(f"Compose refuses {service.files[0]}: {' '.join(said.split())[-400:]}")
        return completed.output.decode(errors="replace")


def read_file(client: Client, path: str) -> ComposeFile:
    text = host_files.read(client.host, path)
    if text is None:
        raise DoctorError(f"The Compose file {path} is gone.")
    return ComposeFile(path, text)


def words(command: Any) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def unescaped(value: str) -> str:
    return value.replace("$$", "$")


def _each(flag: str, values: Sequence[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]
