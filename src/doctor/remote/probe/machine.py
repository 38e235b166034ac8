"""The probe's entry: the facts of a machine, and of each environment on it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping

from doctor.remote.runtime.facts import Facts, collect, describe, unknown
from doctor.remote.system import children, driver_files, interpreters, limits, native, processes, rights
from doctor.remote.system.isolation import interview
from doctor.remote.system.launch import Launch
from doctor.remote.system.variables import reportable

_DRIVER_LIBRARIES = {"nvml": "NVML", "libcuda": "libcuda"}
_DRIVER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_DEVICE_ORDER")
_at_once = threading.Semaphore(8)


def main(request: Facts) -> Facts:
    """The request holds `pythons` and `programs` (none: find them), `seconds`, and the `table` of frameworks.

    It may hold `root`, where the system's files are, and `environment`, which each environment's probe is given.
    `hints` are more folders that may be environments, and `discover: false` looks for none.
    `command` is what a container starts. `ask_engine` adds whether there are containers.
    """
    try:
        return _facts(request)
    except interpreters.RefusedError as error:
        return {"refused": str(error)}


def _facts(request: Facts) -> Facts:
    seconds, root = request["seconds"], request.get("root", "")
    children.end_with_caller(seconds)
    # The reply must be on its way by then.
    request["ends"] = time.monotonic() + seconds - min(1.5, seconds / 4)
    applications = processes.applications()
    facts: Facts = {"unknowns": [], "home": os.path.expanduser("~")}
    named = [interpreters.resolve(path) for path in request["pythons"]]
    pending = [_start(python, applications, request) for python in _distinct(named)]
    answers = {key: children.in_background(_ask, key, request, os.environ) for key in _DRIVER_LIBRARIES}
    asks_engine = request.get("ask_engine")
    has_containers = children.in_background(_has_containers, seconds / 6) if asks_engine else None
    if not (named or request.get("programs")) and request.get("discover", True):
        pythons = _discover(applications, request, facts)
        pending = [_start(python, applications, request) for python in pythons]

    facts["variables"] = reportable(os.environ)

    def driver(_: Facts) -> Facts:
        found = native.hardware(facts.get("platform", {}).get("kernel", ""), root, children.try_tool)
        for key, answer in answers.items():
            found[key], unknowns = answer()
            facts["unknowns"] += unknowns
        folder = driver_files.library_folder(root) if found["libcuda"].get("absent") else None
        if folder and found["nvml"].get("absent"):
            found["nvml"] = _ask("nvml", request, {**os.environ, "LD_LIBRARY_PATH": root + folder})[0]
        _complete(found["nvml"].get("gpus", []), found["libcuda"].get("gpus", []))
        return {"driver": {**found, "unsearched_folder": folder}}

    collect(facts, [("The platform", lambda _: {"platform": native.platform(root)}), ("The driver", driver)])
    collect(facts, [("The limits on memory", lambda _: limits.collect(root))])
    facts["programs"] = _programs(request)
    environments = [environment() for environment in pending]
    facts["environments"] = list({environment["name"]: environment for environment in environments}.values())
    if has_containers:
        facts["has_containers"] = has_containers()
    return facts


def _has_containers(seconds: float) -> bool | None:
    """None when the engine does not say. Over a network, asking this apart would cost a second round trip."""
    engines = (interpreters.which(name, os.environ.get("PATH", "")) for name in ("docker", "podman"))
    engine = next(filter(None, engines), None)
    if engine is None:
        return False
    outcome = children.try_tool([engine, "ps", "--all", "--quiet", "--last", "1"], seconds)
    return bool(outcome.text) if outcome.status == 0 else None


def _ask(
    key: str, request: Facts, variables: Mapping[str, str], user: int | None = None
) -> tuple[Facts, list[Facts]]:
    """The driver is asked about every GPU; which ones a program is left with is judged later."""
    seeing_all = {name: value for name, value in variables.items() if name != "CUDA_VISIBLE_DEVICES"}
    left = max(0.1, round(request["ends"] - time.monotonic(), 1))
    return interview(f"{__package__}.{key}:main", _DRIVER_LIBRARIES[key], left, seeing_all, user)


def _complete(from_nvml: list[Facts], from_cuda: list[Facts]) -> None:
    """A Jetson's NVML answers few questions."""
    for gpu in from_nvml:
        same = [each for each in from_cuda if each["uuid"] == gpu.get("uuid") or len(from_nvml) == 1]
        if same and not gpu.get("capability") and not gpu.get("error"):
            gpu["capability"] = same[0]["capability"]


def _programs(request: Facts) -> list[Facts]:
    if not request.get("programs") and (request["pythons"] or not request.get("discover", True)):
        return []
    running = processes.programs([name for name, row in request["table"].items() if row["is_program"]])
    if not (running or request.get("programs") or "command" in request):
        return []
    from doctor.remote.probe import programs

    return programs.collect(request, running)


def _distinct(pythons: list[str]) -> list[str]:
    by_identity: dict[tuple[str, str], str] = {}
    for python in pythons:
        by_identity.setdefault(interpreters.identity(python), python)
    return list(by_identity.values())


def _discover(applications: list[processes.Application], request: Facts, facts: Facts) -> list[str]:
    active = interpreters.active()
    chosen = [*filter(None, [active]), *interpreters.on_path(), *(app.python for app in applications)]
    chosen += filter(None, map(interpreters.python_in, request.get("hints", [])))
    found = []
    for python in _distinct([*chosen, *interpreters.in_usual_places()]):
        if not interpreters.holds_gpu_packages(python, request["table"]):
            continue
        # Root steps down to the owner. Anyone else would lend a stranger their rights just by looking around.
        if python not in chosen and native.user_id() > 0 and rights.writers([python]) - {0, native.user_id()}:
            why = f"Another user can change it, so it was not run. `--python {python}` scans it."
            facts["unknowns"].append(unknown(f"The environment of {python}", why, needed=False))
        else:
            found.append(python)
    return found


def _start(python: str, applications: list[processes.Application], request: Facts) -> children.Pending:
    """The launch is worked out here: beside a busy thread, each of its many system calls would wait for its turn."""
    identity, active = interpreters.identity(python), interpreters.active()
    facts: Facts = {
        "name": native.prefix_of(python) if identity[0] else python,
        "python": python,
        "active": bool(active and interpreters.identity(active) == identity),
    }
    return children.in_background(_environment, facts, Launch(python, applications), request)


def _environment(facts: Facts, launch: Launch, request: Facts) -> Facts:
    python, seconds = launch.python, request["seconds"] * 0.6
    try:
        with _at_once:
            asked = {**request.get("environment", {}), "table": request["table"]}
            outcome = launch.call("doctor.remote.probe.environment:main", asked, seconds)
    except OSError as error:
        who = (
            ""
            if launch.user is None
            else f" as user {launch.user}, who can change it and so runs it for root"
        )
        return {**facts, "unreadable": f"{python} cannot be run{who}: {describe(error)}."}
    replies = outcome.replies
    if not replies or not isinstance(replies[-1], dict):
        return {**facts, "unreadable": f"{python} {outcome.failure}."}
    facts.update(replies[-1], process=launch.process, number_formats=launch.number_formats)
    if launch.mapped:
        for package in facts.get("packages", ()):
            paths = (os.path.join(package["location"], each["path"]) for each in package.get("libraries", ()))
            package["is_running"] = not set(launch.mapped).isdisjoint(map(os.path.realpath, paths))
    seen = replies[-1].get("variables", {})
    given = reportable(launch.variables)
    facts["replaced_variables"] = {name: value for name, value in given.items() if seen.get(name) != value}
    if any(launch.variables.get(name) != os.environ.get(name) for name in _DRIVER_VARIABLES):
        facts["libcuda"], _ = _ask("libcuda", request, launch.variables, launch.user)
    return facts
