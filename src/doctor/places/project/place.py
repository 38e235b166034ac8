"""A project as a place: a fix is a change to its files, which are then resolved and read again."""

from dataclasses import replace

from doctor.advice.installing import dockerfile_lines
from doctor.diagnose.diagnosis import Diagnosis, Report
from doctor.model.findings import Finding, Offer
from doctor.model.snapshot.environment import Environment, Package
from doctor.model.snapshot.machine import Snapshot
from doctor.model.steps import Search
from doctor.places.environment import EnvironmentPlace
from doctor.progress import Progress
from doctor.repair.change import Change, NotApplicableError, StepContext
from doctor.repair.place import Plan
from doctor.repair.steps import plan_step
from doctor.stack.context import CheckContext
from doctor.transport.local import LocalTransport


class ProjectPlace(EnvironmentPlace):
    can_run = False

    def __init__(self, context: CheckContext, environment: Environment, seconds: float) -> None:
        super().__init__(LocalTransport(), context, environment, seconds)
        self._name = environment.name

    def own_targets(self, report: Report) -> list[Diagnosis]:
        """One for each CPU that it was resolved for."""
        return [target for target in report.targets if target.id.rpartition(":")[0] == self.id]

    def scan(self) -> Snapshot:
        from doctor.projects.judging import environments_of

        host = self.context.host
        cpus = [each.machine for each in host.environments if each.project and each.name == self._name]
        is_here = bool(self.environment.project and self.environment.project.is_here)
        gpus = () if is_here else self.context.assumed.gpus
        environments = environments_of(self._name, host, gpus, cpus, self.environment.python_version)
        return Snapshot([replace(host, environments=environments)])

    def plan(self, target: Diagnosis, finding: Finding, offer: Offer, progress: Progress) -> Plan:
        from doctor.projects.files.opening import read_project
        from doctor.projects.project_edits import change_of_files

        context, environment = target.context, target.environment
        assert context and environment
        declared = read_project(self._name)
        if not all(step.replaces_packages and not isinstance(step, Search) for step in offer.steps):
            in_image = replace(environment, state_folder="/opt/doctor", packages=[Package("pip", "")])
            if declared.base and (lines := dockerfile_lines(context, in_image, offer.steps)):
                raise NotApplicableError(
                    f"Add these lines to {declared.file}, after line {declared.last_line}:", lines
                )
            raise NotApplicableError(
                "This fix needs an installed environment. After the install, run: doctor --fix"
            )
        step_context = StepContext(self.transport, context, environment, finding, progress)
        planned = [plan_step(step_context, step) for step in offer.steps]
        change = change_of_files(
            self._name, environment, [each.resolution for each in planned if each.resolution]
        )
        if change is None:
            raise NotApplicableError(f"doctor finds nothing to change in {declared.file}.")
        remarks = [Change([], notes=each.notes, disruptive=each.disruptive) for each in planned]
        return Plan(finding, offer, [change, *remarks])
