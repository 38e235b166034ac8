"""Who else has an environment: the processes that use it, and the machines that see the same files."""

from __future__ import annotations

import contextlib
import os

from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Facts, read_text
from doctor.remote.system import native
from doctor.remote.system.processes import variables_of

# Nodes that boot from one image have equal files on these, and do not share them.
_LOCAL_FILE_SYSTEMS = "ext2 ext3 ext4 xfs btrfs zfs overlay tmpfs rootfs squashfs"
_NETWORK_FILE_SYSTEMS = "nfs nfs4 cifs smb3 lustre gpfs beegfs ceph wekafs panfs fuse.glusterfs fuse.sshfs"


def collect(facts: Facts) -> Facts:
    """A file server gives each client the same inode numbers and times, and each client numbers devices itself."""
    real, kind, longest = os.path.realpath(facts["site"]), "", -1
    if not os.path.isdir(real):
        return {}
    for point, own_kind in mounts():
        if f"{real}/".startswith(f"{point.rstrip('/')}/") and len(point) >= longest:
            kind, longest = own_kind, len(point)
    local = ""
    if kind in _LOCAL_FILE_SYSTEMS.split():
        local = f"{(read_text('/proc/sys/kernel/random/boot_id') or '').strip()} {os.stat(real).st_dev}"
    link = os.lstat(facts["python"])
    return {
        "identity": f"{os.stat(real).st_ino} {link.st_ino} {link.st_mtime_ns} {local}",
        "network_file_system": kind if kind in _NETWORK_FILE_SYSTEMS.split() else None,
    }


def mounts() -> list[tuple[str, str]]:
    """Each mount point, with the kind of its file system."""
    rows = (line.split() for line in (read_text("/proc/self/mounts") or "").splitlines())
    return [(row[1].replace("\\040", " "), row[2]) for row in rows]


def users(prefix: str, site: str, usual_path: str = "") -> list[int]:
    """The processes that the Python in `prefix` runs, or that have loaded a library from `site`.

    `usual_path` stands for the PATH of a process whose variables cannot be read.
    """
    site, found = os.path.join(os.path.realpath(site), ""), []
    for pid in native.process_ids():
        command = read_text(f"/proc/{pid}/cmdline") or ""
        # These are doctor's own.
        if bootstrap.MARKER in command or "\0-I\0-S\0" in command:
            continue
        with contextlib.suppress(OSError):
            if site in (read_text(f"/proc/{pid}/maps") or "") or (
                prefix and _runs_python_of(prefix, f"/proc/{pid}", command.partition("\0")[0], usual_path)
            ):
                found.append(pid)
    return found


def users_in_job(request: Facts) -> list[int]:
    """Those of the users that belong to the Slurm job that this runs in."""
    job, found = os.environ.get("SLURM_JOB_ID", ""), users(request["prefix"], request["site"])
    return [pid for pid in found if variables_of(f"/proc/{pid}").get("SLURM_JOB_ID") == job]


def _runs_python_of(prefix: str, process: str, program: str, usual_path: str) -> bool:
    """Compares folders and not their names, since a container may have the environment at another path."""
    if "python" not in os.path.basename(program):
        return False
    folders = [os.path.dirname(program)]
    if "/" not in program:
        folders = (variables_of(process).get("PATH") or usual_path).split(":")
    # Of another user's process, only the command can be read.
    root = f"{process}/root" if os.path.isdir(f"{process}/root") else ""
    for folder in (root + each if each.startswith("/") else f"{process}/cwd/{each}" for each in folders):
        if os.path.lexists(f"{folder}/{os.path.basename(program)}"):
            return os.path.samefile(folder, f"{prefix}/bin")
    return False
