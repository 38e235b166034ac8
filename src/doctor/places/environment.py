"""A Python environment, repaired where it stands, on any target."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from doctor.advice.rebuilds import as_lines
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.codec import ShapeError, T, decode
from doctor.model.errors import DoctorError, TransportError
from doctor.model.findings import Finding, Offer
from doctor.model.results import LEFTOVERS, PastRun, StageResult
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import Snapshot
from doctor.model.steps import ChangePython, InstallProject, InstallSources, Step
from doctor.model.text import command_line
from doctor.progress import Progress
from doctor.repair.agent_client import AgentClient
from doctor.repair.change import Change, NotApplicableError, Placements, StepContext
from doctor.repair.place import Place, Plan, Transaction
from doctor.repair.steps import plan_step
from doctor.smoke.run import run_smoke
from doctor.stack.commands import place_arguments
from doctor.stack.context import CheckContext
from doctor.transport import payload
from doctor.transport.base import Transport
from doctor.transport.probing import probe

_UNWRITABLE = {
    "read-only": "is on a read-only file system",
    "denied": "cannot be changed by you: Permission denied",
}


class EnvironmentPlace(Place, Transaction):
    def __init__(
        self, transport: Transport, context: CheckContext, environment: Environment, seconds: float
    ) -> None:
        self.id = context.machine.id_of(environment)
        self.context = context
        self.environment = environment
        self.seconds = seconds
        self.transport = transport
        self._open = ExitStack()
        self._agent: AgentClient | None = None
        self._prepared: Placements = {}

    def can_redo(self, plan: Plan) -> bool:
        # Packages come from uv's cache on this machine. A new torch is large, and often needs more fixes.
        swaps = [change.resolution.install for change in plan.changes if change.resolution]
        return plan.safety == "safe" and all(
            self.transport.is_local and "torch" not in each for each in swaps
        )

    def scan(self) -> Snapshot:
        machine, host = self.context.machine, self.context.host
        probed = probe(self.transport, machine, [self.environment.python], self.seconds)
        if probed.unreachable:
            raise TransportError(probed.unreachable)
        return Snapshot([probed] if host is machine else [replace(host, environments=[]), probed])

    @contextmanager
    def reach(self) -> Iterator[Transport]:
        yield self.transport

    def smoke(self, report: Report, command: str | None, progress: Progress) -> list[StageResult]:
        target = self.own_targets(report)[0]
        assert target.context and target.environment
        return run_smoke(self.transport, target.context, target.environment, command, progress)

    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        assert target.context and target.environment
        step_context = StepContext(self.transport, target.context, target.environment, finding, progress)
        if why := why_unwritable(self.transport, target.environment):
            own = command_line(["uv", "venv", "--python", target.environment.python])
            hint = f"To make an environment of your own: {own}"
            raise NotApplicableError(f"{target.name} {_UNWRITABLE[why]}.", [hint])
        changes = [_planned(step_context, step) for step in offer.steps]
        if target.context.judges_host and target.context.machine.platform.in_container:
            loss = f"Unless {target.name} is on a volume, recreating it loses the fix."
            changes.append(Change([], notes=[f"This is in a container. {loss}"]))
        return Plan(finding, offer, changes)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._open:
            try:
                yield self
            finally:
                self._agent = None

    @property
    def agent(self) -> AgentClient:
        """Opened at the first change, so that a run with nothing to do writes nothing."""
        if self._agent is None:
            with ExitStack() as opening:
                agent = opening.enter_context(AgentClient(self.transport, self.environment))
                agent.call("runs:begin")
                # One that could not begin is closed at once, and so gives up the lock.
                self._open.push(opening.pop_all())
            self._agent = agent
        return self._agent

    def prepare(self, plan: Plan) -> None:
        self._prepared = {}
        for change in plan.changes:
            self._prepared.update(change.stage(self.agent))

    def apply(self, plan: Plan) -> str:
        for change in plan.changes:
            self._prepared.update(change.stage_last(self.agent))
        description = {"fix": plan.offer.id, "cause": plan.finding.cause, "summary": plan.offer.summary}
        description["rollout"] = self.rollout
        return str(self.agent.call("runs:apply", description=description, placements=self._prepared))

    def rollback_last(self) -> None:
        self.agent.call("runs:rollback_last")

    def commit(self) -> None:
        self.agent.call("runs:commit")

    def history(self) -> list[PastRun]:
        with AgentClient(self.transport, self.environment) as agent:
            return _history(agent)

    def free(self, run: str | None) -> list[PastRun]:
        with AgentClient(self.transport, self.environment) as agent:
            leftovers = agent.call("runs:clear_leftovers")
            freed = [PastRun(LEFTOVERS, state="undone", backup_bytes=leftovers)] if leftovers else []
            runs = [past for past in _history(agent) if run in (None, past.run)]
            # An interrupted run's backups are the only way out of a half-made change.
            dismissed = [
                past
                for past in runs
                if (past.state == "applied" and past.backup_bytes) or self._refusal(agent, past.run)
            ]
            if stuck := [past.run for past in runs if past.state != "applied" and past not in dismissed]:
                undo = ["doctor", "undo", *place_arguments(self.context, self.environment, False)]
                hint = f"End it with: {command_line(undo)}"
                raise DoctorError(f"Run {stuck[0]} was interrupted, and needs its backups.", [hint])
            return freed + [_decoded(PastRun, agent.call("runs:dismiss", name=p.run)) for p in dismissed]

    def undo(self, run: str | None) -> PastRun | None:
        with AgentClient(self.transport, self.environment) as agent:
            names = [past.run for past in _history(agent)]
            name = run or next(reversed(names), None)
            if name is None or name not in names:
                return None
            # The agent says so if a later run is in the way, and that is the better advice.
            agent.call("runs:check_order", name=name)
            if refusal := self._refusal(agent, name):
                raise refusal
            return _decoded(PastRun, agent.call("runs:undo", name=name))

    def _refusal(self, agent: AgentClient, run: str) -> DoctorError | None:
        from doctor.repair import undo_conflicts

        later = _decoded(undo_conflicts.LaterChanges, agent.call("runs:later_changes", name=run))
        return undo_conflicts.refusal(self.context, self.environment, run, later)


class UnchangedEnvironment(EnvironmentPlace):
    """doctor can scan and smoke-test it, and does not change it: its fix is lines to apply."""

    why_unchanged = "doctor does not change an image of this kind."

    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        """Only what a run has shown comes here: a scan's fixes are lines already."""
        lines = as_lines(offer, self.context, self.environment).instructions
        raise NotApplicableError(self.why_unchanged, lines)

    def history(self) -> list[PastRun]:
        return []

    def free(self, run: str | None) -> list[PastRun]:
        return []

    def undo(self, run: str | None) -> PastRun | None:
        return None


def _planned(step_context: StepContext, step: Step) -> Change:
    if isinstance(step, InstallProject):
        from doctor.projects.checkouts.planning import plan

        return plan(step_context, step)
    if isinstance(step, InstallSources):
        from doctor.projects.checkouts.planning import plan_sources

        return plan_sources(step_context, step)
    if isinstance(step, ChangePython):
        from doctor.projects.checkouts import other_python

        return other_python.plan(step_context, step)
    return plan_step(step_context, step)


def why_unwritable(transport: Transport, environment: Environment) -> str | None:
    """`read-only`, `denied`, or None."""
    request = {"paths": [environment.site, environment.state_folder]}
    why: str | None = payload.call(transport, "doctor.remote.agent.surroundings:why_unwritable", request, 60)
    return why


def _history(agent: AgentClient) -> list[PastRun]:
    return _decoded(list[PastRun], agent.call("runs:history"))


def _decoded(kind: type[T], reply: Any) -> T:
    try:
        return decode(kind, reply, strict=True)
    except ShapeError as error:
        raise TransportError(f"The journal is damaged: {error}.") from error
