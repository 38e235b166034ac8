"""A container's own layer: what it has written outside its volumes."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from doctor.model.structs import Struct
from doctor.places.docker import without_shell
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Handle

# Caches that come back by themselves, and what the engine and NVIDIA's hook put into every container.
_WORTHLESS = (
    r"/__pycache__(/|$)|^/(dev|proc|sys|run|var/run|var/cache/ldconfig)(/|$)"
    r"|^/etc/(ld\.so\.cache|mtab|hosts|hostname|resolv\.conf|ld\.so\.conf\.d/.*(nvcr|compat-).*|nvidia(/.*)?)$"
    r"|^/(usr/)?s?bin/(nvidia-[\w-]+|docker-init)$|^/(usr/)?lib/(firmware|wsl)(/|$)|/(vulkan|glvnd|egl|nvidia)/.*\.json$"
    r"|^/(usr/)?lib(64|32|/[\w-]+-linux-gnu)/(\w+/)?lib(cuda\.|cudadebugger|nv|dxcore|\w+_nvidia)[\w.-]*$"
)
_SOFTWARE = r"-packages(/|$)|/\.doctor(/|$)|/bin/|/pyvenv\.cfg$|^/(usr|lib|lib64)/|^/etc/ld\.so\.conf"
_COPY_SECONDS = 4 * 3600


class Layer(Struct):
    # Each is copied whole: an added folder, or an added or changed file.
    written: list[str]
    deleted: list[str]
    # Those of `written` that hold packages, programs or libraries.
    software: list[str]

    @property
    def changes_software(self) -> bool:
        return bool(self.software or any(re.search(_SOFTWARE, path) for path in self.deleted))


def read(handle: Handle, seconds: float) -> Layer:
    if not handle.facts.id:
        return Layer([], [], [])
    listing = handle.client.run("diff", "--", handle.facts.id, seconds=seconds)
    changes = {line[2:]: line[0] for line in listing.split("\n") if line[1:3] == " /"}
    layer, doubtful = parse(changes, handle.facts.mount_points)
    for path in doubtful:
        # A folder with no changed entry holds nothing new.
        if _is_folder(handle.client, f"{handle.facts.id}:{path}/"):
            layer.written.remove(path)
    layer.software = [path for path in layer.software if path in layer.written]
    return layer


def _is_folder(client: Client, source: str) -> bool:
    """With a final slash, only a folder gives any output."""
    if not client.host.is_posix:
        return without_shell.prints_anything([client.program, "cp", source, "-"])
    return client.script('"$0" cp "$1" - 2>/dev/null | head -c 1 | wc -c', source).split() != ["0"]


def parse(changes: dict[str, str], mount_points: Sequence[str]) -> tuple[Layer, list[str]]:
    """The layer, and those of its paths that changed and may be folders. `changes` maps a path to A, C or D."""
    parents = {posixpath.dirname(path) for path in changes}
    mounted = tuple(f"{point}/" for point in mount_points)
    above_mounts = {parent for point in mount_points for parent in _ancestors(point)}
    worthless = re.compile(_WORTHLESS)
    kept = {p: k for p, k in changes.items() if not (f"{p}/".startswith(mounted) or worthless.search(p))}
    # Copying a folder above a mount would take the mount's files along.
    whole = {p for p, kind in kept.items() if kind == "A" or (kind == "C" and p not in parents)}
    whole -= above_mounts
    tops = {path: next((p for p in reversed(list(_ancestors(path))) if p in whole), path) for path in whole}
    # A folder that holds nothing but what is worthless is so too.
    leaves = tops.keys() - parents
    written = sorted({tops[path] for path in leaves})
    software = sorted({tops[path] for path in leaves if re.search(_SOFTWARE, path)})
    deleted = sorted(path for path, kind in kept.items() if kind == "D")
    return Layer(written, deleted, software), [path for path in written if kept[path] == "C"]


def copy(client: Client, source: str, destination: str, paths: Sequence[str], seconds: float) -> None:
    """From one container to another. Neither need be running."""
    if not client.host.is_posix:
        for path in paths:
            into = [client.program, "cp", "-", f"{destination}:{path.rpartition('/')[0]}/"]
            without_shell.pipe([client.program, "cp", f"{source}:{path}", "-"], into, seconds)
        return
    script = 'from=$1 to=$2; shift 2; for p; do "$0" cp "$from:$p" - | "$0" cp - "$to:${p%/*}/" || exit; done'
    client.script(script, source, destination, *paths, seconds=seconds)


def save(handle: Handle, paths: Sequence[str], folder: str) -> None:
    """Into archives on the host, which only their owner can read."""
    script = """umask 077; from=$1 to=$2 n=0; shift 2; rm -rf "$to"; mkdir -p "$to" || exit
    for p; do
        n=$((n + 1)); printf '%s/' "${p%/*}" > "$to/$n.folder" && "$0" cp "$from:$p" - > "$to/$n.tar" || exit
    done"""
    handle.client.script(script, handle.facts.id, folder, *paths, seconds=_COPY_SECONDS)


def restore(handle: Handle, folder: str) -> None:
    script = """for t in "$2"/*.tar; do
        [ ! -e "$t" ] || "$0" cp - "$1:$(cat "${t%.tar}.folder")" < "$t" || exit
    done"""
    handle.client.script(script, handle.facts.id, folder, seconds=_COPY_SECONDS)


def _ancestors(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) not in ("/", ""):
        yield path
