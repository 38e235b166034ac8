"""A container, an image or a Compose service as a place to repair. It chooses how each fix is made there."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.errors import DoctorError, TransportError
from doctor.model.findings import Finding, Offer
from doctor.model.results import PastRun, StageResult
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Snapshot
from doctor.model.steps import ServiceSetting
from doctor.model.text import listed
from doctor.places.docker import discovery, inspection, services, stopped
from doctor.places.docker.compose import Compose
from doctor.places.docker.engine import Client
from doctor.places.docker.handle import Handle
from doctor.places.docker.in_place import InPlace, how_to_make_it_last
from doctor.places.docker.log import read_log
from doctor.places.docker.probing import Prober
from doctor.places.docker.rebuild import Rebuild, RebuildPlan
from doctor.places.docker.smoke import ContainerSmoke
from doctor.progress import Progress
from doctor.repair.change import Change, NotApplicableError
from doctor.repair.place import Place, Plan, Transaction
from doctor.stack.context import CheckContext
from doctor.transport.base import Transport
from doctor.transport.container import TEMPORARY, ContainerTransport

# A program that cannot start at all shows it within this time.
_SETTLING_SECONDS = 3


class ContainerPlace(Place, Transaction):
    def __init__(self, host: Transport, context: CheckContext, seconds: float) -> None:
        assert context.machine.container
        self.id = context.machine.id
        self._context, self._facts, self._seconds = context, context.machine.container, seconds
        self._client = Client(host, self._facts.engine.program)
        self._client.engine = self._facts.engine
        self._prober = Prober(context.host, [e.python for e in context.machine.environments], seconds)
        self._rebuild: Rebuild | None = None
        self._in_place: dict[str, InPlace] = {}
        self._open: ExitStack | None = None
        self._planned: InPlace | None = None
        # Who made each change of this run.
        self._makers: list[InPlace | Rebuild] = []
        self._changed: set[InPlace | Rebuild] = set()
        self._double: ContainerTransport | None = None

    def own_targets(self, report: Report) -> list[Diagnosis]:
        return [target for target in report.targets if self.id in (target.id, target.parent)]

    def scan(self) -> Snapshot:
        if self._is_recreated:
            time.sleep(_SETTLING_SECONDS)
        handle = self._handle()
        handle.machine = self._prober.probe(handle)
        if handle.facts.id:
            read_log(handle, self._context.host, self._seconds)
        if handle.facts.service:
            services.annotate(handle)
        return Snapshot([replace(self._context.host, environments=[]), handle.machine])

    def reach(self) -> AbstractContextManager[Transport]:
        return self._prober.reach(self._handle())

    def redactor(self) -> Callable[[str], str]:
        return self._handle().secrets.hide

    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]:
        smoke = ContainerSmoke(self._prober, self._handle, command, progress)
        return smoke.run(self.own_targets(report), was_recreated=self._is_recreated)

    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        with self.transaction():
            handle, environment = self._handle(), target.environment
            service = self._facts.service
            # A service whose files cannot be read, as when a web console manages it, is like any container.
            is_rebuilt = handle.facts.state == "image" or (service and service.lines)
            if is_rebuilt and not (environment and handle.has_mounted(environment.site)):
                return self._plan_rebuild(handle, target, finding, offer, progress)
            if environment is None:
                raise NotApplicableError(
                    f"That needs a new container, and {handle.facts.name} has no Compose file to make one from."
                )
            return self._plan_in_place(handle, target, finding, offer, progress)

    def _plan_rebuild(
        self, handle: Handle, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress
    ) -> Plan:
        """A container that cannot be made again as it is gets the fix in place, where that is enough."""
        rebuild = self._rebuild_for(handle)
        # Within a run, every new container gets the files from before its first change.
        if rebuild.entries or not (why := rebuild.recreation.deleted_files()):
            return rebuild.plan(handle, target, finding, offer, progress)
        is_setting = any(isinstance(step, ServiceSetting) for step in offer.steps)
        if target.environment is None or is_setting or len(rebuild.recreation.containers()) > 1:
            raise NotApplicableError(f"{why} Delete those files in its image too, or fix it yourself.")
        plan = self._plan_in_place(handle, target, finding, offer, progress)
        plan.changes.insert(0, Change([], notes=[f"{why} So the container is changed in place."]))
        return plan

    def _plan_in_place(
        self, handle: Handle, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress
    ) -> Plan:
        facts, context, environment = handle.facts, target.context, target.environment
        assert context and environment
        is_mounted = handle.has_mounted(environment.site)
        lasting = [] if is_mounted else how_to_make_it_last(context, environment, offer)
        if not (handle.is_running or is_mounted or stopped.only_adds(offer.id)):
            raise NotApplicableError(f"Packages can be replaced in {facts.name} only while it runs.", lasting)
        place = self._planned = self._in_place_for(handle, environment)
        if place.is_read_only or (facts.read_only and not is_mounted):
            why = f"{environment.name} is on a read-only file system in {facts.name}."
            raise NotApplicableError(why, lasting)
        plan = place.plan(target, finding, offer, progress)
        notes = [f"Its user {facts.user} may not write there, so root does."] if place.as_root else []
        if facts.state in ("exited", "created"):
            notes.append(f"It stays stopped. Start it with: {facts.engine.program} start {facts.name}")
        if lasting:
            notes += [f"The fix is lost when {facts.name} is removed.", *lasting]
        replaces_packages = any(change.resolution for change in plan.changes)
        others = self._others_that_mount(handle, environment) if replaces_packages else []
        why = f"This environment is also mounted in {listed(others)}, which may crash until restarted."
        plan.changes.append(Change([], notes=notes, disruptive=why if others else None))
        return plan

    def _others_that_mount(self, handle: Handle, environment: Environment) -> list[str]:
        """The running containers with the same mount. Their processes cannot be seen from this one."""
        filters = [f"--filter=volume={m.source}" for m in handle.mounts if m.holds(environment.site)]
        rows = self._client.run("ps", *filters, "--format", "{{.Names}}").split() if filters else []
        return [name for name in rows if name != handle.facts.name and not name.startswith(TEMPORARY)]

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Also surrounds whatever else needs throw-away containers, and may be entered again."""
        if self._open:
            yield self
            return
        try:
            with ExitStack() as self._open:
                yield self
        finally:
            self._open, self._rebuild, self._double = None, None, None
            self._in_place, self._makers, self._changed = {}, [], set()

    def prepare(self, plan: Plan) -> None:
        self._maker_of(plan).prepare(plan)  # type: ignore[arg-type]

    def apply(self, plan: Plan) -> str:
        maker = self._maker_of(plan)
        maker.rollout = self.rollout
        run = maker.apply(plan)  # type: ignore[arg-type]
        self._makers.append(maker)
        return run

    def _maker_of(self, plan: Plan) -> InPlace | Rebuild:
        maker = self._rebuild if isinstance(plan, RebuildPlan) else self._planned
        assert maker
        return maker

    def rollback_last(self) -> None:
        self._makers.pop().rollback_last()

    def commit(self) -> None:
        for maker in dict.fromkeys(self._makers):
            maker.commit()
            self._changed.add(maker)

    def history(self) -> list[PastRun]:
        with self.transaction():
            return [run for run, _ in self._past()]

    def free(self, run: str | None) -> list[PastRun]:
        if self._facts.state != "running":
            return []
        with self.transaction():
            handle = self._handle()
            makers = [self._in_place_for(handle, each) for each in self._journalled_environments()]
            return [freed for maker in makers for freed in maker.free(run)]

    def undo(self, run: str | None) -> PastRun | None:
        with self.transaction():
            for past, maker in reversed(self._past()):
                if run not in (None, past.run):
                    continue
                site = maker.environment.site if isinstance(maker, InPlace) else None
                is_delivered = site and self._double and not self._facts.is_mounted(site)
                if is_delivered and not all(stopped.only_adds(fix.fix) for fix in past.fixes):
                    raise DoctorError("Its packages can be put back only while it runs. Start it first.")
                undone = maker.undo(past.run)
                self._changed.add(maker)
                return undone
        return None

    @property
    def _is_recreated(self) -> bool:
        return bool(self._facts.id and self._rebuild and self._rebuild.entries)

    def _handle(self) -> Handle:
        """Inspects it again. A service may have a new container, and an image a derived image."""
        machine, host, service = self._context.machine, self._context.host, self._facts.service
        blank = host.inner(machine.kind, machine.name, machine.address)
        if self._facts.state == "image":
            built = [entry.image for entry in self._rebuild.entries if entry.image] if self._rebuild else []
            handle = discovery.image_handle(self._client, host, [self._facts.image, *built][-1])
        elif service and not self._facts.id:
            handle = services.not_started(Compose(self._client, service), blank, service)
        else:
            documents = self._client.inspect("container", [self._facts.name])
            if not documents and service:
                documents = Compose(self._client, service).containers()[:1]
            if not documents:
                raise TransportError(f"The container {self._facts.name} is gone.")
            (handle,) = inspection.of_containers(self._client, host, documents)
        handle.machine = replace(blank, id=machine.id, container=handle.facts)
        handle.facts.named, handle.facts.probed_with_gpu = self._facts.named, self._facts.probed_with_gpu
        handle.double = self._double
        return handle

    def _rebuild_for(self, handle: Handle) -> Rebuild:
        if self._rebuild is None:
            self._rebuild = Rebuild(handle, self._context.host, self._prober)
            assert self._open
            self._open.enter_context(self._rebuild.transaction())
        return self._rebuild

    def _in_place_for(self, handle: Handle, environment: Environment) -> InPlace:
        assert self._open
        if environment.name in self._in_place:
            return self._in_place[environment.name]
        if not handle.is_running and self._double is None:
            sites = [each.site for each in self._context.machine.environments]
            self._double = self._open.enter_context(self._prober.double(handle, sites))
        inside = self._double or handle.in_place([environment.python])
        place = self._in_place[environment.name] = InPlace(inside, self._context, environment, self._seconds)
        if self._double and not handle.has_mounted(environment.site):
            delivery = stopped.Delivery(handle, self._double, environment)
            self._open.callback(lambda: delivery.deliver() if place in self._changed else None)
        self._open.enter_context(place.transaction())
        return place

    def _journalled_environments(self) -> list[Environment]:
        return [e for e in self._context.machine.environments if e.has_runs_to_undo or e.staged_bytes]

    def _past(self) -> list[tuple[PastRun, InPlace | Rebuild]]:
        handle = self._handle()
        # An image may hold the journal of a fix that was made as it was built, which is part of it now.
        journalled = self._journalled_environments()
        journalled = [each for each in journalled if handle.facts.id or handle.has_mounted(each.site)]
        makers: list[InPlace | Rebuild] = [self._in_place_for(handle, each) for each in journalled]
        if handle.facts.service or handle.facts.state == "image":
            makers.append(self._rebuild_for(handle))
        runs = [(run, maker) for maker in makers for run in maker.history()]
        return sorted(runs, key=lambda pair: pair[0].started)
