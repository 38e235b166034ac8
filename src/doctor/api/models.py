"""The model that a place is to be judged for."""

from collections.abc import Sequence
from dataclasses import replace

from doctor.api.choosing import environment_in, place_of
from doctor.checkpoints.commands import served_by
from doctor.checkpoints.reading import read_checkpoint
from doctor.diagnose.diagnosis import Report
from doctor.diagnose.engine import diagnose
from doctor.model.errors import UsageError
from doctor.model.options import Selection
from doctor.model.snapshot.machine import Snapshot
from doctor.model.workload import Serving, Workload
from doctor.progress import Progress
from doctor.smoke import arguments
from doctor.stack.context import Assumptions


def workload_of(model: str | None, words: Sequence[str] = ()) -> Workload:
    """`words` are a command that starts vLLM or SGLang."""
    named, serving = served_by(words) if words else (None, Serving())
    if not (name := model or named):
        raise UsageError("The command names no model. Give it with --model ID, before the `--`.")
    return Workload(read_checkpoint(name, serving.revision, with_files=bool(words)), serving)


def judge_command(
    words: Sequence[str], snapshot: Snapshot, selection: Selection, assumed: Assumptions, progress: Progress
) -> Report:
    """The report on a command that is not run. Its server checks the arguments, where that is installed."""
    report, workload = diagnose(snapshot, assumed), assumed.workload
    if selection.snapshots or report.is_fleet or not (workload and arguments.can_be_asked(words, workload)):
        return report
    target = environment_in(report, selection)
    if not (target and target.context and target.context.gpus and target.environment):
        return report
    server, place = target.environment.package(workload.serving.engine), place_of(target, selection)
    if not (server and place) or target.environment.project:
        return report
    progress.step(f"Asking {server} to check the arguments")
    with place.interpreter(target, progress) as interpreter:
        serving = arguments.checked(interpreter, words, workload)
    return diagnose(snapshot, replace(assumed, workload=replace(workload, serving=serving)))
