"""A repair that outlives the container: a derived image, settings in the Compose file, and a new container."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from doctor.diagnose.diagnosis import Diagnosis
from doctor.knowledge import mineru
from doctor.model.errors import DoctorError
from doctor.model.findings import Finding, Offer
from doctor.model.results import PastFix, PastRun
from doctor.model.snapshot.container import Document
from doctor.model.snapshot.machine import Machine
from doctor.model.steps import Tell
from doctor.places.docker import derived, host_files, layer, recreating
from doctor.places.docker.compose import Compose
from doctor.places.docker.handle import Handle
from doctor.places.docker.journal import Edit, Entry, Journal, Run
from doctor.places.docker.probing import Prober
from doctor.places.docker.settings import Settings, reverted, shown
from doctor.progress import Progress
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, NotApplicableError, Placements, StepContext
from doctor.repair.place import Plan
from doctor.repair.steps import plan_step

_LAYER_SECONDS = 600


@dataclass
class RebuildPlan(Plan):
    entry: Entry
    progress: Progress
    # Where the new files are staged, and the image that they go on top of.
    step_context: StepContext | None = None
    reference: str = ""
    image: Document = field(default_factory=dict)


class Rebuild:
    def __init__(self, handle: Handle, host: Machine, prober: Prober) -> None:
        self._client, self._prober = handle.client, prober
        self._service = handle.facts.service
        if self._service:
            self.journal = Journal.of_service(self._client.host, self._service)
        else:
            self.journal = Journal.of_image(self._client.host, handle.facts.base or handle.facts.image)
        self.recreation = recreating.Recreation(self._client, host, self._service, self.journal.folder)
        self._lock = contextlib.ExitStack()
        self._staging_container = contextlib.ExitStack()
        self._run: Run | None = None
        self._kept = 0
        self.rollout = ""
        # Built, and perhaps never applied.
        self._prepared: Entry | None = None

    @property
    def entries(self) -> list[Entry]:
        """What this run has applied."""
        return self._run.entries if self._run else []

    def plan(
        self, handle: Handle, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress
    ) -> Plan:
        self._staging_container.close()
        facts, entry = handle.facts, Entry(offer.id, finding.cause, offer.summary)
        plan = RebuildPlan(finding, offer, [], entry, progress, reference=facts.image)
        compose = self.recreation.compose() if self._service else None
        settings = Settings(compose) if compose else None
        if compose:
            plan.reference, image = compose.image_of(compose.service.name)
        else:
            image = self._client.image(facts.image)
        if image is None or image["Id"] != facts.image_id:
            raise NotApplicableError(
                f"{plan.reference} is no longer the image that was scanned. Recreate the container first."
            )
        plan.image, steps = image, offer.steps
        version = finding.values.get("mineru_version") if offer.id.startswith("mineru") else None
        if settings and version and settings.switch_mineru(version, image):
            steps = []
            plan.changes.append(Change([], notes=[mineru.cost(version)]))
        plan.changes += [Change([], notes=step.lines) for step in steps if isinstance(step, Tell)]
        steps = [s for s in steps if not isinstance(s, Tell) and not (settings and settings.take_step(s))]
        if steps:
            assert target.context and target.environment
            staging = self._staging_container.enter_context(self._prober.staging_container(handle))
            unused = replace(target.environment, process=None)
            plan.step_context = StepContext(staging, target.context, unused, finding, progress)
            plan.changes += [plan_step(plan.step_context, step) for step in steps]
            entry.image = derived.name_for(plan.reference, image, offer, self.journal.owner)
            shared = self._built_for_another(entry.image)
            entry.context = shared.context if shared else f"{self.journal.folder}/{entry.image[-8:]}"
            notes = [] if settings else [f"{plan.reference} stays as it is. Use {entry.image} in its place."]
            if own := derived.printed_dockerfile(target.context, target.environment, steps, plan.changes):
                notes.append("To make it last, add these lines to your own Dockerfile:")
                notes += [f"    {line}" for line in own[1:]]
            built = f"{entry.image}, on top of {plan.reference}, from {entry.context}/Dockerfile"
            plan.changes.append(Change([f"Build those into {built}"], notes=notes))
        if compose and settings:
            plan.changes.append(self._service_change(handle, compose, settings, plan))
        return plan

    def _service_change(
        self, handle: Handle, compose: Compose, settings: Settings, plan: RebuildPlan
    ) -> Change:
        name, notes = compose.service.name, []
        if plan.entry.image:
            settings.set_image(plan.entry.image)
            if "build" in compose.settings(name):
                notes.append(f"Building {name} again replaces the repaired image. Then run doctor again.")
        plan.entry.edits = settings.edits
        if not plan.entry.edits:
            raise NotApplicableError(f"{name} has that setting already. Recreate it to use the setting.")
        lines = [handle.secrets.hide(line) for edit in plan.entry.edits for line in shown(edit)]
        if not handle.facts.id:
            return Change(lines, notes=notes, disruptive="It edits your Compose file.")
        if why := recreating.why_drifted(compose, handle, plan.image):
            raise NotApplicableError(why)
        lines.append(f"Create {handle.facts.name} again, with the volumes that it has")
        if written := layer.read(handle, _LAYER_SECONDS).written:
            lines.append(f"Copy the files that it wrote outside them: {recreating.some_of(written)}")
        return Change(lines, notes=notes, disruptive=f"It edits your Compose file and recreates {name}.")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._staging_container:
            try:
                yield
            finally:
                self._drop_prepared()
                while len(self.entries) > self._kept:
                    self.rollback_last()

    def prepare(self, plan: RebuildPlan) -> None:
        self._begin()
        self._drop_prepared()
        entry, step_context = plan.entry, plan.step_context
        if step_context is None:
            return
        assert entry.image and entry.context
        if any(other.image == entry.image for run in self.journal.read() for other in run.entries):
            raise DoctorError(f"An earlier run built {entry.image}. Use that, or run `doctor undo` first.")
        if self._built_for_another(entry.image) and self._client.image(entry.image):
            self._staging_container.close()
            return
        self._prepared, environment = entry, step_context.environment
        with self._staging_container, AgentClient(step_context.transport, environment) as agent:
            agent.call("runs:begin")
            placements: Placements = {}
            for change in plan.changes:
                placements.update(change.stage(agent))
            layout = agent.call("exporting:gather", site=environment.site, placements=placements)
            plan.progress.step(f"Building {entry.image}")
            text = derived.dockerfile(plan.reference, plan.image, entry.summary, layout, environment.python)
            staged = f"{step_context.transport.name}:{layout['folder']}"
            derived.build(self._client, entry.image, entry.context, staged, text)

    def apply(self, plan: RebuildPlan) -> str:
        run, entry = self._begin(), plan.entry
        for edit in entry.edits:
            if host_files.read(self._client.host, edit.path) != edit.before:
                raise DoctorError(f"{edit.path} has changed since this was planned.")
        if entry.edits:
            for line in plan.changes[-1].lines:
                plan.progress.output(line)
        run.entries.append(entry)
        run.state, run.rollout, self._prepared = "applying", self.rollout, None
        try:
            self.journal.save(run)
            if run.running:
                self.recreation.save_layers()
            for edit in entry.edits:
                host_files.call(self._client.host, "write", path=edit.path, text=edit.after)
            self.recreation.recreate(run.running, must_start=True)
        except DoctorError:
            self.rollback_last()
            raise
        return run.run

    def rollback_last(self) -> None:
        assert self._run
        self._unmake(self._run, self._run.entries[-1:])
        if len(self._run.entries) == self._kept:
            self.commit()
        else:
            self.journal.save(self._run)

    def commit(self) -> None:
        if self._run:
            self._run.state, self._kept = "applied", len(self._run.entries)
            self.journal.save(self._run)
            self.recreation.forget_layers()

    def history(self) -> list[PastRun]:
        return [_summary(run) for run in self.journal.read() if run.state != "undone"]

    def undo(self, name: str) -> PastRun:
        with self.journal.locked():
            run = [run for run in self.journal.read() if run.state != "undone"][-1]
            if run.run != name:
                raise DoctorError(f"Run {run.run} may build on run {name}. Undo that one first.")
            summary = _summary(run)
            self._restored_files(run.entries)
            if run.state == "applied":
                self.recreation.refuse_losses()
                run.running = self.recreation.running()
                if run.running:
                    self.recreation.save_layers()
            elif self.recreation.containers():
                self.recreation.save_later_writes()
            else:
                run.running = []
            run.state = "undoing"
            self.journal.save(run)
            self._unmake(run, list(run.entries))
            run.state = "undone"
            self.journal.save(run)
            self.recreation.forget_layers()
            return summary

    def _begin(self) -> Run:
        if self._run is None:
            self._lock.enter_context(self.journal.locked())
            runs = self.journal.read()
            if broken := [run.run for run in runs if run.state in ("applying", "undoing")]:
                raise DoctorError(f"Run {broken[0]} was interrupted. Run `doctor undo` first.")
            name = str(max((int(run.run) for run in runs), default=0) + 1)
            self._run = Run(name, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
            self.recreation.forget_layers()
            self._run.running = self.recreation.running()
        return self._run

    def _restored_files(self, entries: list[Entry]) -> dict[str, str]:
        texts: dict[str, str] = {}
        edits: list[Edit] = [edit for entry in entries for edit in entry.edits]
        for edit in reversed(edits):
            present = texts.get(edit.path) or host_files.read(self._client.host, edit.path) or ""
            # An undo that was cut off may have restored the file already.
            is_restored = present == next(first.before for first in edits if first.path == edit.path)
            texts[edit.path] = present if is_restored else reverted(edit, present)
        return texts

    def _unmake(self, run: Run, entries: list[Entry]) -> None:
        for path, text in self._restored_files(entries).items():
            if text != host_files.read(self._client.host, path):
                host_files.call(self._client.host, "write", path=path, text=text)
        self.recreation.recreate(run.running, must_start=False)
        for entry in reversed(entries):
            self._remove_image(entry)
            run.entries.remove(entry)

    def _built_for_another(self, image: str) -> Entry | None:
        """Services of one project that have the same image and fix share the derived image."""
        journals = self.journal.siblings() if self._service else []
        entries = (entry for journal in journals for run in journal.read() for entry in run.entries)
        return next((entry for entry in entries if entry.image == image), None)

    def _drop_prepared(self) -> None:
        if self._prepared:
            self._remove_image(self._prepared)
        self._prepared = None

    def _remove_image(self, entry: Entry) -> None:
        """An image that some other container or service uses stays."""
        if entry.image and entry.context and not self._built_for_another(entry.image):
            self._client.attempt("image", "rm", "--", entry.image, seconds=_LAYER_SECONDS)
            host_files.call(self._client.host, "remove", path=entry.context)


def _summary(run: Run) -> PastRun:
    fixes = [PastFix(entry.fix, entry.cause, entry.summary) for entry in run.entries]
    return PastRun(run.run, run.started, run.state, fixes, rollout=run.rollout)
