"""The record of the fixes made to an image or a service. It lies on the host, since containers come and go."""

import json
import re
from contextlib import AbstractContextManager
from dataclasses import field
from typing import Any

from doctor.model.codec import decode, encode
from doctor.model.errors import DoctorError
from doctor.model.snapshot.container import Service
from doctor.model.structs import Struct
from doctor.places.docker import host_files
from doctor.transport.base import Transport

FORMAT = 1


class Edit(Struct):
    path: str
    before: str
    after: str


class Entry(Struct):
    fix: str
    cause: str
    summary: str
    # The derived image, and the folder that it was built from.
    image: str | None = None
    context: str | None = None
    edits: list[Edit] = field(default_factory=list)


class Run(Struct):
    run: str
    started: str
    # applying, applied, undoing or undone.
    state: str = "applying"
    entries: list[Entry] = field(default_factory=list)
    # The containers that it began with, and whether each was meant to be running.
    running: list[bool] = field(default_factory=list)
    rollout: str = ""


class Journal:
    def __init__(self, host: Transport, top: str, name: str) -> None:
        self.host = host
        self._top = top
        self.folder = f"{top}/{name}"
        self._path = f"{self.folder}/journal.json"

    @classmethod
    def of_service(cls, host: Transport, service: Service) -> "Journal":
        """Beside the Compose file, so that it moves and dies with the project."""
        return cls(host, f"{service.folder}/.doctor", f"services/{_slug(service.name)}")

    @classmethod
    def of_image(cls, host: Transport, image: str) -> "Journal":
        home = host.run(["sh", "-c", 'echo; echo "${XDG_STATE_HOME:-$HOME/.local/state}"']).output.decode()
        name = image if ":" in image.rpartition("/")[2] else f"{image}:latest"
        return cls(host, f"{home.splitlines()[-1]}/doctor", f"images/{_slug(name)}")

    @property
    def owner(self) -> str:
        """What its derived images belong to: a service's project, or an image."""
        return self._top if self.folder.startswith(f"{self._top}/services/") else self.folder

    def siblings(self) -> list["Journal"]:
        """Those of the project's other services."""
        names = self.host.run(["ls", "--", f"{self._top}/services"]).output.decode(errors="replace").split()
        journals = (Journal(self.host, self._top, f"services/{name}") for name in names)
        return [journal for journal in journals if journal.folder != self.folder]

    def locked(self) -> AbstractContextManager[None]:
        return host_files.locked(self.host, self.folder, self._top)

    def read(self) -> list[Run]:
        text = host_files.read(self.host, self._path)
        try:
            document: Any = json.loads(text) if text is not None else {"format": FORMAT, "runs": []}
            if document["format"] > FORMAT:
                raise DoctorError(f"The journal {self._path} was written by a newer doctor.")
            return decode(list[Run], document["runs"])
        except (ValueError, KeyError, TypeError) as error:
            raise DoctorError(f"The journal {self._path} is damaged: {error}.") from error

    def save(self, run: Run) -> None:
        """A run with no entries leaves no trace, unless it was undone: then its number stays taken."""
        runs = [other for other in self.read() if other.run != run.run]
        runs += [run] if run.entries or run.state == "undone" else []
        if runs:
            document = {"format": FORMAT, "runs": encode(sorted(runs, key=lambda other: int(other.run)))}
            host_files.call(self.host, "write", path=self._path, text=json.dumps(document, indent=1))
        else:
            host_files.call(self.host, "remove", path=self._path)


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name).lstrip(".")
