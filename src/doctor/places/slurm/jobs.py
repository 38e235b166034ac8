"""A job in which steps can be started: one that the person runs, or one that doctor holds for a while."""

import atexit
import contextlib
import re
import threading
import time
from collections.abc import Sequence

from doctor.model.errors import TransportError, UsageError
from doctor.model.notices import notify
from doctor.places.slurm.client import Client, nodes_in
from doctor.transport.base import Process

_STARTED = "doctor-job"
# The job lasts until its input ends. srun reads none while it is queued, so a shell beside it watches the same pipe.
_TIED_TO_INPUT = """exec 3<&0
(trap '' INT HUP; cat <&3; sleep 2; kill $$) >/dev/null 2>&1 &
exec "$@" 3<&-"""
_HOLD = f'[ "$SLURM_PROCID" != 0 ] || echo {_STARTED} "$SLURM_JOB_ID" "$SLURM_JOB_NODELIST"; exec cat'
# Most jobs are queued for a moment.
_QUIET_SECONDS = 2
# An open app must not keep a GPU from others.
_IDLE_SECONDS = 60
_COMPLETING_SECONDS = 4
# Slurm queues such a job, and never starts it.
_HOPELESS = (
    r"Partition(Config|Down|Inactive|NodeLimit|TimeLimit)|BadConstraints|Invalid|NotAllowed|Max\w+PerJob"
)
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a node",
    "SUSPENDED": "is suspended",
    "OUT_OF_MEMORY": "ran out of memory",
}


class _HopelessError(TransportError):
    pass


class Job:
    def __init__(self, client: Client, job_id: str = "", nodes: Sequence[str] = ()) -> None:
        self.client, self.id, self.nodes = client, job_id, list(nodes)
        self._gpus: dict[str, dict[str, int]] = {}

    def running_id(self) -> str:
        return self.id

    def why_ended(self) -> str:
        """Empty while it runs."""
        # While it is cleaned up, Slurm does not say how it ended.
        for _ in range(_COMPLETING_SECONDS * 2):
            try:
                rows = self.client.rows("squeue", f"--jobs={self.id}", "--states=all", fields=["%T", "%r"])
            except TransportError:
                return ""
            if not rows or rows[0][0] != "COMPLETING":
                break
            time.sleep(0.5)
        return _why_not_running(self.id, *rows[0]) if rows else ""

    def gpu_options(self, nodes: Sequence[str]) -> list[str]:
        """A step inherits the job's `--gpus` and `--gpus-per-task`, which do not suit one task a node."""
        if self.id not in self._gpus:
            details = self.client.output("scontrol", "--details", "--oneliner", "show", "job", self.id)
            self._gpus[self.id] = _gpus_by_node(details)
        counts = {self._gpus[self.id].get(node, 0) for node in nodes}
        return [f"--gres=gpu:{min(counts)}"] if min(counts) else []


def _gpus_by_node(details: str) -> dict[str, int]:
    """Empty for a job that asked for its GPUs by the node, which any step can inherit."""
    if not re.search(r"TresPer(Job|Task)=\S*gpu", details):
        return {}
    counts: dict[str, int] = {}
    for names, gres in re.findall(r" Nodes=(\S+) CPU_IDs=\S+ Mem=\S+ GRES=(\S*)", details):
        ranges = re.findall(r"gpu[^(,]*\(IDX:([\d,-]+)\)", gres)
        counts |= dict.fromkeys(nodes_in(names), sum(len(nodes_in(f"gpu[{each}]")) for each in ranges))
    return counts


def running_jobs(client: Client, typed: str) -> list[Job]:
    """An array's id stands for all its tasks that run."""
    if not re.fullmatch(r"\d+([_+]\d+)?", typed, re.ASCII):
        raise UsageError(f"{typed!r} is not the id of a job. `squeue --me` lists yours.")
    try:
        rows = client.rows("squeue", f"--jobs={typed}", "--states=all", fields=["%A", "%T", "%N", "%r"])
    except TransportError as error:
        if "Invalid job id" not in str(error):
            raise
        rows = []
    if not rows:
        raise UsageError(f"Slurm has no job {typed}. `squeue --me` lists yours.")
    jobs = [Job(client, job_id, nodes_in(nodes)) for job_id, state, nodes, _ in rows if state == "RUNNING"]
    if not jobs:
        raise TransportError(_why_not_running(typed, rows[0][1], rows[0][3]))
    return jobs


def _why_not_running(job_id: str, state: str, reason: str) -> str:
    if state == "PENDING":
        return f"Job {job_id} is still in the queue ({reason})."
    return "" if state == "RUNNING" else f"Job {job_id} {_ENDINGS.get(state, 'has ended')}."


class OwnJob(Job):
    """It ends with doctor, however doctor ends. After a while with nothing to do it is given back, and
    asked for again, on the same nodes, when it is next needed.
    """

    def __init__(self, client: Client, options: Sequence[str]) -> None:
        super().__init__(client)
        self._options = list(options)
        self._holder: Process | None = None
        self._is_queued = False
        self._lock = threading.Lock()

    def running_id(self) -> str:
        _held.note_use(self)
        with self._lock:
            if self._holder is None:
                try:
                    self._wait_for_start()
                except BaseException:
                    self.release()
                    raise
        return self.id

    def why_ended(self) -> str:
        if why := super().why_ended():
            self.release()
        return why

    def gpu_options(self, nodes: Sequence[str]) -> list[str]:
        return super().gpu_options(nodes) if len(self.nodes) > 1 else []

    @property
    def is_busy(self) -> bool:
        if self._lock.locked() or self._holder is None:
            return self._lock.locked()
        with contextlib.suppress(TransportError):
            steps = self.client.rows("squeue", "--steps", f"--jobs={self.id}", fields=["%i"])
            return any(step.rpartition(".")[2] not in ("0", "extern") for (step,) in steps)
        return False

    def release(self) -> None:
        holder, self._holder = self._holder, None
        if holder is None:
            return
        with contextlib.suppress(TransportError, ValueError, OSError), holder:
            if self._is_queued:
                self.client.login.run(self.client.command("scancel", self.id), seconds=10)
            elif not self._lock.locked():
                holder.finish(seconds=10)

    def _wait_for_start(self) -> None:
        client, began, reasons = self.client, time.monotonic(), list[str]()

        def hear(line: str) -> None:
            if queued := re.search(r"job (\d+) queued", line):
                self.id, self._is_queued = queued[1], True

        def show_waiting() -> None:
            if self._is_queued and not reasons and time.monotonic() - began > _QUIET_SECONDS:
                reasons.append(self._queue_reason())
                if re.search(_HOPELESS, reasons[0]):
                    hint = "--srun changes what it asks for."
                    raise _HopelessError(f"Slurm would never start this job{reasons[0]}. {hint}")
                notify(f"Job {self.id} waits in the queue{reasons[0]}, for up to {client.seconds:g} s.")

        same_nodes = [f"--nodelist={','.join(self.nodes)}"] if self.nodes else []
        srun = ["srun", "--job-name=doctor", "--mpi=none", *self._options, *same_nodes]
        srun += ["/bin/sh", "-c", _HOLD]
        command = client.login.wrap(client.command("/bin/sh", "-c", _TIED_TO_INPUT, "sh", *srun))
        self._holder = holder = Process("srun", command, on_error_line=hear, on_wait=show_waiting)
        try:
            while (line := holder.read_line(max(0.1, began + client.seconds - time.monotonic()))) is not None:
                if started := re.search(rf"{_STARTED} (\d+) (\S+)", line.decode(errors="replace")):
                    self.id, self.nodes, self._is_queued = started[1], nodes_in(started[2]), False
                    return
        except _HopelessError:
            raise
        except TransportError as error:
            if not self._is_queued:
                raise TransportError(f"srun started no job within {client.seconds:g} s.") from error
            raise TransportError(
                f"Job {self.id} did not start within {client.seconds:g} s{self._queue_reason()}, and was "
                "cancelled. --timeout SECONDS waits longer."
            ) from error
        why = super().why_ended() if self._is_queued else ""
        self._is_queued = False
        raise TransportError(why or client.why_failed("srun", holder.finish(seconds=5)))

    def _queue_reason(self) -> str:
        with contextlib.suppress(TransportError):
            for (reason,) in self.client.rows("squeue", f"--jobs={self.id}", fields=["%r"]):
                return f" ({reason})" if reason != "None" else ""
        return ""


class _HeldJobs:
    """All are given back together, since a fix on one node is verified on the others."""

    def __init__(self) -> None:
        self.jobs: set[OwnJob] = set()
        self._last_use = 0.0

    def note_use(self, job: OwnJob) -> None:
        self._last_use = time.monotonic()
        if not self.jobs:
            atexit.register(self._release)
            threading.Thread(target=self._release_when_idle, daemon=True).start()
        self.jobs.add(job)

    def _release(self) -> None:
        for job in list(self.jobs):
            job.release()

    def _release_when_idle(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 4)
            last_use = self._last_use
            if time.monotonic() - last_use > _IDLE_SECONDS:
                if any(job.is_busy for job in list(self.jobs)):
                    self._last_use = time.monotonic()
                elif last_use == self._last_use:
                    self._release()


_held = _HeldJobs()


def own_job_ids() -> set[str]:
    return {job.id for job in _held.jobs}
