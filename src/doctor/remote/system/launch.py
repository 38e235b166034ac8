"""Starts an environment's Python the way that its application is started."""

from __future__ import annotations

import os

from doctor.remote.runtime.facts import Facts
from doctor.remote.system import children, interpreters, native, rights
from doctor.remote.system.processes import Application
from doctor.remote.system.variables import matters


class Launch:
    def __init__(self, python: str, applications: list[Application]) -> None:
        self.python = python
        mine = interpreters.identity(python)
        application = next((app for app in applications if interpreters.identity(app.python) == mine), None)
        self.process: int | None = application.pid if application else None
        self.number_formats: dict[str, str] = application.number_formats if application else {}
        self.mapped: list[str] = application.mapped if application else []
        self.variables = dict(os.environ)
        if application:
            own = {name: value for name, value in application.variables.items() if matters(name)}
            self.variables = {**{name: v for name, v in os.environ.items() if not matters(name)}, **own}
        self.user = None
        if native.user_id() == 0:
            paths = rights.startup_paths(python, interpreters.site_folders(python), self.variables)
            self.user = rights.user_for(paths, also=application.user if application else 0)
        if self.user is not None:
            self.variables["HOME"] = rights.home_of(self.user)

    def call(self, entry: str, request: Facts, seconds: float) -> children.Outcome:
        return children.call([self.python], entry, request, seconds, self.variables, self.user)
