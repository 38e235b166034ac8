"""From the wheels that would be installed to the facts of that environment."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from doctor.knowledge.frameworks import for_the_probe
from doctor.model.codec import decode
from doctor.model.errors import DoctorError
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.project import Project
from doctor.progress import Progress
from doctor.projects.resolving import Pin
from doctor.projects.wheels import outlines, unfetched
from doctor.projects.wheels.layout import Layout
from doctor.projects.wheels.wheel import Wheel
from doctor.repair.wheels.client import CONNECTIONS, Client
from doctor.repair.wheels.resolving import name_in
from doctor.stack.use import Use
from doctor.transport.local import LocalTransport
from doctor.transport.payload import Conversation

_SECONDS = 120


class Reader:
    """It keeps what it has fetched in `folder`, so a second set of wheels costs only what is new in it."""

    def __init__(self, folder: str, client: Client, progress: Progress) -> None:
        self._folder, self._client, self._progress = Path(folder).resolve(), client, progress
        self._wheels: dict[str | None, Wheel] = {}

    def environment(self, pins: Iterable[Pin], blank: Environment, project: Project) -> Environment:
        """`blank` says where and for what it would be installed."""
        pins = [pin for pin in pins if pin.url]
        root = Path(mkdtemp(dir=self._folder))
        site = root / "site-packages"
        site.mkdir()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            wheels = {wheel.name: wheel for wheel in pool.map(self._open, pins)}
            layout = Layout(site, blank.machine, wheels)
            # What nothing requires was asked for. The probe then tells which of the rest it imports.
            required = {
                name_in(line) for w in wheels.values() for line in w.requires if name_in(line) != w.name
            }
            matters, todo = wheels.keys() - required, list(wheels.values())
            while True:
                list(pool.map(layout.choose, todo, [wheel.name in matters for wheel in todo]))
                for wheel in wheels.values():
                    layout.place(wheel)
                environment = self._probed(layout, site, blank, project.is_here)
                use = Use(environment)
                todo = [
                    w for n, w in wheels.items() if layout.laid[n].is_unread and use.severity(n) == "error"
                ]
                if not todo:
                    break
                matters |= {wheel.name for wheel in todo}
        project = replace(project, wheel_bytes=sum(wheel.size for wheel in wheels.values()))
        environment.project = project
        unfetched.account_for(environment, layout, wheels)
        project.read_bytes = self._client.read_bytes
        return unfetched.moved(environment, str(site), blank.site)

    def _open(self, pin: Pin) -> Wheel:
        self._progress.checkpoint()
        if pin.url not in self._wheels:
            self._wheels[pin.url] = Wheel(pin, self._client, Path(mkdtemp(dir=self._folder)))
        return self._wheels[pin.url]

    def _probed(self, layout: Layout, site: Path, blank: Environment, is_here: bool) -> Environment:
        program = variables = None
        if not is_here:
            system = site.with_name("system")
            system.mkdir(exist_ok=True)
            for name in ("python", *unfetched.ON_EVERY_SYSTEM):
                outlines.write(system / name, name, blank.machine)
            program, variables = str(system / "python"), {"LD_LIBRARY_PATH": str(system), "PATH": ""}
        request = {"site": str(site), "table": for_the_probe(), "program": program, "variables": variables}
        entry = "doctor.remote.project.layout:main"
        with Conversation(LocalTransport(), entry, request, on_wait=self._progress.checkpoint) as probe:
            while "wants" in (reply := probe.receive(_SECONDS)):
                try:
                    layout.supply(reply["wants"])
                except OSError as error:
                    raise DoctorError(
                        f"{reply['wants']} cannot be read: {os.strerror(error.errno or 0)}."
                    ) from None
                probe.send(b"\n", _SECONDS)
        read = ("packages", "torch", "triton", "linking", "applications", "architectures", "unknowns")
        of_the_system = ("variables", "toolkits", "compilers", "has_python_headers") if is_here else ()
        facts = {key: value for key, value in reply["facts"].items() if key in (*read, *of_the_system)}
        probed = decode(Environment, {**facts, "name": "", "python": ""}, strict=True)
        return replace(blank, **{key: getattr(probed, key) for key in facts})
