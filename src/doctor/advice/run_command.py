"""Works out the `docker run` command of a container. It is only ever printed."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from doctor.model.snapshot.container import DEFAULT_SHM_BYTES, Container, Document
from doctor.model.text import command_line
from doctor.remote.system.variables import reportable

_SWITCHES = {
    "AutoRemove": "--rm",
    "Privileged": "--privileged",
    "ReadonlyRootfs": "--read-only",
    "Init": "--init",
}
_LISTS = {
    "CapAdd": "--cap-add",
    "CapDrop": "--cap-drop",
    "Dns": "--dns",
    "ExtraHosts": "--add-host",
    "GroupAdd": "--group-add",
    "SecurityOpt": "--security-opt",
}
_VALUES = {"NetworkMode": "--network", "IpcMode": "--ipc", "PidMode": "--pid", "Memory": "--memory"}
_SET_BY_PODMAN = ("TERM", "container", "HOSTNAME", "HOME")
_DEFAULTS = ("default", "bridge", "private", "shareable", "slirp4netns", "pasta")


def run_flags(document: Document, image: Document, gpu_flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """What stands before the image's name, and what stands after it."""
    config, defaults = document["Config"], image.get("Config") or {}
    flags = ["--name", document["Name"].lstrip("/"), *_settings(document), *gpu_flags]
    flags += [flag for key, flag in (("OpenStdin", "--interactive"), ("Tty", "--tty")) if config.get(key)]
    for entry in config.get("Env") or ():
        name, _, value = entry.partition("=")
        is_podmans = "CreateCommand" in config and name in _SET_BY_PODMAN
        if entry not in (defaults.get("Env") or ()) and not is_podmans:
            # With no value, the engine takes it from the person's shell.
            flags += ["--env", entry if reportable({name: value}).get(name) == value else name]
    for key, flag in (("User", "--user"), ("WorkingDir", "--workdir")):
        if config.get(key) and config[key] != (defaults.get(key) or "/"):
            flags += [flag, config[key]]
    arguments = list(config.get("Cmd") or ())
    entry_point = config.get("Entrypoint") or []
    entry_point = [entry_point] if isinstance(entry_point, str) else entry_point
    if entry_point != (defaults.get("Entrypoint") or []):
        return [*flags, "--entrypoint", (entry_point or [""])[0]], [*entry_point[1:], *arguments]
    return flags, [] if arguments == defaults.get("Cmd") else arguments


def run_command(
    container: Container, more: Sequence[str] = (), image: str | None = None, without: Collection[str] = ()
) -> list[str]:
    """The lines to print. `without` names flags and variables to leave out."""
    flags = list(container.run_flags)
    for index in reversed(range(len(flags) - 1)):
        if (flags[index + 1].partition("=")[0] if flags[index] == "--env" else flags[index]) in without:
            del flags[index : index + 2]
    words = [container.engine.program, "run", "--detach", *flags, *more, image or container.image]
    lines = [
        f"# Remove or rename {container.name} first. Removing it deletes what it wrote outside its volumes.",
        command_line([*words, *container.run_arguments]),
    ]
    if unset := [value for flag, value in pairwise(flags) if flag == "--env" and "=" not in value]:
        lines.append(f"# Export {', '.join(unset)} first: doctor does not print their values.")
    return lines


def _settings(document: Document) -> Iterator[str]:
    settings = document["HostConfig"]
    yield from (flag for key, flag in _SWITCHES.items() if settings.get(key))
    for key, flag in _VALUES.items():
        if settings.get(key) and settings[key] not in _DEFAULTS:
            yield from (flag, str(settings[key]))
    for key, flag in _LISTS.items():
        yield from (word for value in settings.get(key) or () for word in (flag, value))
    if settings.get("NanoCpus"):
        yield from ("--cpus", f"{settings['NanoCpus'] / 1e9:g}")
    if (settings.get("ShmSize") or 0) > DEFAULT_SHM_BYTES:
        yield from ("--shm-size", f"{settings['ShmSize'] // 2**20}m")
    if (policy := (settings.get("RestartPolicy") or {}).get("Name")) not in (None, "", "no"):
        yield from ("--restart", policy)
    for limit in settings.get("Ulimits") or ():
        yield from ("--ulimit", f"{limit['Name']}={limit['Soft']}:{limit['Hard']}")
    for port, bindings in (settings.get("PortBindings") or {}).items():
        for binding in bindings or ():
            outside = f"{binding.get('HostIp', '')}:{binding.get('HostPort', '')}:".lstrip(":")
            yield from ("--publish", outside + port.removesuffix("/tcp"))
    for device in settings.get("Devices") or ():
        if not device["PathOnHost"].startswith(("/dev/nvidia", "/dev/dxg")):
            yield from ("--device", f"{device['PathOnHost']}:{device['PathInContainer']}")
    for path, options in (settings.get("Tmpfs") or {}).items():
        yield from ("--tmpfs", f"{path}:{options}".rstrip(":"))
    for mount in sorted(document.get("Mounts") or (), key=lambda mount: mount["Destination"]):
        if mount["Type"] in ("bind", "volume"):
            source = mount["Name" if mount["Type"] == "volume" else "Source"]
            mode = "" if mount.get("RW", True) else ":ro"
            yield from ("--volume", f"{source}:{mount['Destination']}{mode}")
