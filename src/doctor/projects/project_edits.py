"""Makes a fix last: the change to the files from which the next install would bring the fault back."""

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge.cuda import numbers
from doctor.model.errors import DoctorError
from doctor.model.resolution import Resolution
from doctor.model.snapshot.environment import Environment
from doctor.model.text import command_line, listed
from doctor.projects.editing import Edits, Wanted, edit
from doctor.projects.files.declared import Declared
from doctor.projects.files.opening import read_project
from doctor.projects.files.texts import Files
from doctor.projects.locking import locked_again
from doctor.projects.resolving import Resolver
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, NotApplicableError, Placements
from doctor.repair.place import Lasting, Plan
from doctor.stack.requirements import Installed


def lasting_change(target: Diagnosis, plan: Plan) -> Lasting | None:
    """For an environment of this machine that lies in a project's folder. None where no file would undo the plan."""
    environment, context = target.environment, target.context
    resolutions = [change.resolution for change in plan.changes if change.resolution]
    is_local_venv = (
        environment and environment.kind == "venv" and context and not context.machine.address.path
    )
    if not (resolutions and environment and is_local_venv):
        return None
    folder = os.path.dirname(environment.prefix)
    try:
        declared = read_project(folder)
        if not _installs_into(declared, environment):
            return None
        extras = [name for name in declared.other_extras if _is_installed(f"{folder}[{name}]", environment)]
        given = f"{folder}[{','.join(extras)}]" if extras else folder
        change = change_of_files(given, environment, resolutions)
    except NotApplicableError as error:
        return Lasting(
            Change([], notes=[f"The next install may bring the fault back. {error}", *error.notes])
        )
    except DoctorError:
        return None
    assumed = target.arguments()[len(target.arguments(assumed=False)) :]
    command = command_line(["doctor", "--project", given, *assumed, "--fix", "--yes"])
    return Lasting(change, command) if change else None


def _installs_into(declared: Declared, environment: Environment) -> bool:
    """A Dockerfile installs somewhere else, and so may a script. A file in a subfolder may be any other project's."""
    below = declared.file.parent.parts[len(declared.folder.parts) :]
    targets = {os.path.realpath(each.environment) for each in declared.installs if each.environment}
    is_elsewhere = declared.base is not None or targets - {os.path.realpath(environment.prefix)}
    return not is_elsewhere and below[:1] in ((), ("requirements",))


def _is_installed(given: str, environment: Environment) -> bool:
    """Whether the environment holds all that the project asks for with an extra."""
    versions, files = Installed(environment).versions, Files(environment.machine)
    return all(
        line.name in versions and line.requirement.specifier.contains(versions[line.name], prereleases=True)
        for line in read_project(given, files).installs[-1].lines
        if files.applies(line.requirement.marker, environment.python_version)
    )


def change_of_files(given: str, environment: Environment, resolutions: list[Resolution]) -> Change | None:
    """None where they agree with the fix as they are."""
    planned = _edits(given, environment, resolutions)
    if planned is None:
        return None
    lines = [line for path in planned.changed for line in _diff(planned, path)]
    statuses: dict[str, os.stat_result] = {}

    def stage(agent: AgentClient) -> Placements:
        try:
            is_same = all(path.read_bytes() == data for path, data in planned.read.items())
        except OSError:
            is_same = False
        edits = (planned if is_same else _edits(given, environment, resolutions)) or Edits()
        statuses.update({os.path.realpath(path): path.stat() for path in edits.changed})
        return {os.path.realpath(path): agent.stage_file(edits.content(path)) for path in edits.changed}

    def finish() -> None:
        for path, status in statuses.items():
            _give_back(path, status)
        if environment.project:
            # Its backups are copies of the project's files.
            with suppress(OSError), open(f"{environment.state_folder}/.gitignore", "x") as file:
                file.write("*\n")

    names = listed(path.name for path in planned.changed)
    return Change(lines, disruptive=f"It edits {names}.", stage_last=stage, finish=finish)


def _give_back(path: str, status: os.stat_result) -> None:
    """Its owner, group and mode. The folder's owner could have put a link in its place."""
    with suppress(PermissionError), open(os.open(path, os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0))) as file:
        if os.name == "posix" and os.fstat(file.fileno()).st_nlink == 1:
            os.fchmod(file.fileno(), status.st_mode & 0o777)
            os.fchown(file.fileno(), status.st_uid, status.st_gid)


def _edits(given: str, environment: Environment, resolutions: list[Resolution]) -> Edits | None:
    declared = read_project(given, Files(environment.machine))
    wanted = _wanted(declared, environment, resolutions)
    locks = [each.lock.file for each in declared.installs if each.lock]
    locks += [line.file for each in declared.installs for line in (*each.preferred, *each.constraints)]
    lock = next((path for path in locks if path.suffix == ".lock" or path.name.startswith("pylock")), None)
    lock = lock or (declared.file if declared.file.suffix == ".lock" else None)
    if not (wanted.versions and (lock or wanted.pinned or any(map(wanted.contradicts, declared.lines)))):
        return None
    chosen = {
        name: wanted.versions[name] for each in resolutions for name in each.chosen if name in wanted.versions
    }
    pins = [f"{name}=={version}" for name, version in chosen.items()]
    if lock and not (lock.name == "uv.lock" and lock.with_name("pyproject.toml").is_file()):
        by_hand = ["poetry", "add"] if lock.name == "poetry.lock" else ["Require"]
        indexes = [f"Take {listed(sorted(each.packages))} from {each.url}" for each in wanted.variants]
        raise NotApplicableError(
            f"doctor cannot write {lock.name}.", [command_line([*by_hand, *pins]), *indexes]
        )
    edits = edit(declared, wanted)
    try:
        if lock:
            edits.set(lock, locked_again(edits.files(wanted.cpu), lock, wanted.versions))
        elif edits.changed:
            _check_again(read_project(given, edits.files(wanted.cpu)), environment, chosen)
    except DoctorError as error:
        raise NotApplicableError(str(error), [command_line(["uv", "add", *pins])] if lock else []) from None
    for path in edits.changed:
        if not os.access(path, os.W_OK):
            raise NotApplicableError(f"{path} cannot be changed by you: Permission denied.")
        if os.name == "posix" and os.getuid() not in (0, path.stat().st_uid):
            raise NotApplicableError(f"{path} belongs to another user, and would then be yours.")
    return edits if edits.changed else None


def _check_again(edited: Declared, environment: Environment, chosen: dict[str, str]) -> None:
    """That the edited files give the versions of the fix. Only Linux's wheels can be resolved."""
    if environment.is_windows:
        return
    pins = Resolver(environment.python_version, environment.machine).after(edited.installs)
    for name, version in chosen.items():
        given = pins[name].version if name in pins else version
        if given != version and ("+" in given + version or numbers(given) < numbers(version)):
            raise DoctorError(f"After the edit, {edited.file} would still install {name} {given}.")


def _wanted(declared: Declared, environment: Environment, resolutions: list[Resolution]) -> Wanted:
    wanted = Wanted(cpu=environment.machine, python=environment.python_version)
    installed = Installed(environment)
    brought = installed.reachable(*(line.name for install in declared.installs for line in install.lines))
    for resolution in resolutions:
        if environment.project or brought & {*resolution.install, *resolution.remove}:
            wanted.versions |= resolution.install
            wanted.removed += resolution.remove
            wanted.variants += resolution.variants
            # Left alone, an installer takes the newest, and from PyPI.
            wanted.pinned += [
                name
                for name in resolution.chosen
                if any(name in variant.packages for variant in resolution.variants)
                or numbers(resolution.install[name]) < numbers(installed.versions.get(name, "0"))
                or (environment.project and name not in installed.versions)
            ]
    return wanted


def _diff(edits: Edits, path: Path) -> Iterator[str]:
    if path.suffix == ".lock":
        yield f"Write {path} again"
        return
    old, new = (texts[path].splitlines() for texts in (edits.old, edits.new))
    yield f"Edit {path}:"
    yield from (
        f"  {line}" for line in list(difflib.unified_diff(old, new, n=0))[2:] if not line.startswith("@@")
    )
