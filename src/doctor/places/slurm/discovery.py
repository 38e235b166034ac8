"""Gets the jobs that a selection asks for, and scans their nodes."""

import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from doctor.model.address import Address
from doctor.model.errors import DoctorError, TransportError, UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Machine
from doctor.model.structs import Struct
from doctor.places.login import login_address, login_transport
from doctor.places.provider import OnMachine
from doctor.places.scanning import lacking, scan_inside
from doctor.places.slurm import nodes
from doctor.places.slurm.client import Client
from doctor.places.slurm.jobs import Job, OwnJob, running_jobs
from doctor.places.slurm.partitions import jobs_for
from doctor.transport.fan_out import fan_out
from doctor.transport.host_ranges import expand, fold
from doctor.transport.probe_request import host_request

_HEAD_START_SECONDS = 5
# The app scans again and again, and one job serves all those scans.
_own_jobs: dict[Address, dict[tuple[str, ...], OwnJob]] = defaultdict(dict)


class _Request(Struct):
    """A job, or why there is none."""

    address: Address
    # What stands for it in the report until it has nodes.
    title: str
    job: Job | None = None
    refusal: str = ""
    can_start: bool = True


def scan_jobs(selection: Selection, on_machine: OnMachine) -> list[Machine]:
    scan = _Scan(selection, on_machine)
    requests = list(scan.requests())
    scan.is_alone = len(requests) == 1
    scan.starting = [request for request in requests if request.job and request.can_start]
    machines = [machine for each in fan_out(scan.scan, requests, selection.fanout) for machine in each]
    # The app looks at one node again to run a command there, which says nothing of the others.
    if sum(machine.kind == "job" for machine in machines) > 1 or not selection.host_flags.get("node"):
        nodes.note_scan(machines)
    return machines


class _Scan:
    def __init__(self, selection: Selection, on_machine: OnMachine) -> None:
        self._selection, self._on_machine = selection, on_machine
        self._login = login_address(selection)
        self._client = Client(login_transport(self._login), selection.seconds)
        self._named_nodes = expand(selection.host_flags.get("node", ()), selection.groups)
        self._ids: set[str] = set()
        self._lock = threading.Lock()
        self.is_alone = True
        self.starting: list[_Request] = []

    def requests(self) -> Iterator[_Request]:
        flags = self._selection.host_flags
        if flags.get("srun") and not flags.get("slurm"):
            raise UsageError("--srun goes with --slurm. A running job has its options already.")
        given = ((kind, each) for kind in ("slurm", "job") for each in flags.get(kind, ()))
        typed = [(kind, name.strip()) for kind, each in given for name in each.split(",")]
        for kind, name in dict.fromkeys(typed):
            address = self._login.inside(kind, name)
            try:
                yield from self._in_partition(address, name) if kind == "slurm" else self._of_job(name)
            except DoctorError as error:
                if isinstance(error, UsageError) and len(typed) == 1:
                    raise
                yield _Request(address, name if kind == "slurm" else f"job-{name}", refusal=str(error))

    def scan(self, request: _Request) -> list[Machine]:
        try:
            if request.job is None:
                raise TransportError(request.refusal)
            # A job that must wait keeps those after it in the partition's queue waiting too, so it goes last.
            deadline = time.monotonic() + _HEAD_START_SECONDS
            while not request.can_start and time.monotonic() < deadline:
                if all(other.job and other.job.id for other in self.starting):
                    break
                time.sleep(0.1)
            request.job.running_id()
        except TransportError as error:
            name = request.address.name("job") or request.title
            own = self._unique(request.title)
            machine = Machine(own, name, "job", None, request.address, unreachable=str(error))
            self._on_machine(machine)
            return [machine]
        members = [self._node(request.job, request.address, name) for name in request.job.nodes]
        probed = nodes.probe_all(members, host_request(self._selection, asks_engine=False))
        scanned = fan_out(lambda node: self._inside(node, probed[node], len(members)), members, nodes.AT_ONCE)
        return [machine for each in scanned for machine in each]

    def _in_partition(self, of_partition: Address, partition: str) -> Iterator[_Request]:
        typed = " ".join(self._selection.host_flags.get("srun", ()))
        try:
            options = shlex.split(typed)
        except ValueError as error:
            raise UsageError(f"--srun cannot be read: {error}.") from error
        if options and not options[0].startswith("-"):
            raise UsageError(f"--srun takes srun's options, as in --srun='-A lab', and not {options[0]!r}.")
        jobs = jobs_for(self._client, partition, self._named_nodes, options)
        for wanted in jobs:
            own = f"{typed} {wanted.own_gres}".strip()
            address = of_partition.inside("srun", own) if own else of_partition
            is_part = len(jobs) > 1 or self._named_nodes
            title = fold(wanted.nodes) if is_part else partition
            held = _own_jobs[address]
            # A second job on a node would wait for the GPU that the first one holds.
            job = next((each for each in held.values() if each.nodes == wanted.nodes), None)
            job = job or held.setdefault(tuple(wanted.options), OwnJob(self._client, wanted.options))
            address = address.inside("node", title) if is_part else address
            yield _Request(address, title, None if wanted.refusal else job, wanted.refusal, wanted.can_start)

    def _of_job(self, typed: str) -> Iterator[_Request]:
        jobs = running_jobs(self._client, typed)
        if self._named_nodes:
            for job in jobs:
                job.nodes = [name for name in job.nodes if name in self._named_nodes]
        if not any(job.nodes for job in jobs):
            raise UsageError(f"Job {typed} does not run on {fold(self._named_nodes)}.")
        yield from (_Request(self._login.inside("job", job.id), job.id, job) for job in jobs if job.nodes)

    def _node(self, job: Job, address: Address, name: str) -> nodes.Node:
        own = self._unique(name, f"job{job.id}")
        machine = Machine(own, f"{job.id} on {name}", "job", None, address)
        # Any node of a partition will do again, if that is all that was asked for.
        if len(job.nodes) > 1 or address.name("node") or self._named_nodes:
            machine.address = address.inside("node", name)
        pythons = () if self._selection.names_inner_places else self._selection.pythons
        return nodes.register(nodes.Node(name, job, machine, pythons))

    def _inside(self, node: nodes.Node, probed: Machine | UsageError, count: int) -> list[Machine]:
        try:
            if isinstance(probed, UsageError):
                raise probed
            return scan_inside(node.transport, probed, self._selection, self._on_machine)
        except UsageError as error:
            if self.is_alone and count == 1:
                raise UsageError(f"{node.name}: {error}") from error
            machine = lacking(node.transport, node.machine, self._selection, str(error))
        self._on_machine(machine)
        return [machine]

    def _unique(self, name: str, suffix: str = "again") -> str:
        """Two jobs may be on one node."""
        with self._lock:
            while name in self._ids:
                name = f"{name}-{suffix}"
            self._ids.add(name)
        return name
