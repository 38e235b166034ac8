"""Each way in which the runner refuses or rolls back, on a place whose states are recorded snapshots.

`python -m scripts.mutate_runner` removes each branch in turn, and checks that a test here then fails.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest

from doctor.diagnose.engine import diagnose
from doctor.model.checks import Check
from doctor.model.errors import DoctorError, TransportError
from doctor.model.findings import Finding, Offer, ShownByRun, Unknown
from doctor.model.options import FixOptions
from doctor.model.results import StageResult
from doctor.model.snapshot.driver import Gpu
from doctor.model.snapshot.linking import Runtime
from doctor.progress import Progress
from doctor.repair import runner, verifying
from doctor.repair.change import Change, NotApplicableError
from doctor.repair.place import Place, Plan
from doctor.repair.runner import repair
from doctor.smoke.asking import Interpreter
from doctor.stack.context import Assumptions
from tests.support.recorded import recorded


def ptxas(release, without=()):
    def change(environment):
        (assembler,) = environment.triton.assemblers
        assembler.release = release
        assembler.targets = [t for t in assembler.targets if not t.startswith(without)] + [
            "sm_121",
            "sm_121a",
        ]

    return change


CURE = ptxas("12.9")
CURE_WITHOUT_HOPPER = ptxas("12.9", without="sm_90")


def nothing(environment):
    pass


def both(*changes):
    return lambda environment: [change(environment) for change in changes]


def bad_arch_list(environment):
    environment.variables["TORCH_CUDA_ARCH_LIST"] = "nonsense"


def good_arch_list(environment):
    environment.variables.pop("TORCH_CUDA_ARCH_LIST")


def no_compiler(environment):
    environment.compilers = []


def no_kernels(environment):
    for library in environment.package("torch").libraries:
        library.kernels = library.kernels and {"sm_80 sm_90": 100}


class Scripted(Place):
    """Each fix id stands for a change to the snapshot, or for an error in planning or preparing it."""

    id = "localhost:/opt/vllm-0.11.0"

    def __init__(self, start=nothing, real_gpu=None, breaks_smoke=None, **fixes):
        self.start, self.real_gpu, self.breaks_smoke = start, real_gpu, breaks_smoke
        self.fixes = {name.replace("_", "-"): change for name, change in fixes.items()}
        self.applied, self.kept, self.disruptive, self.fails_to_prepare = [], None, None, None
        self.is_quick, self.smoked = False, []

    def can_redo(self, plan):
        return self.is_quick

    def scan(self):
        snapshot = recorded("vllm-0.11.0")
        (machine,) = snapshot.machines
        machine.driver.nvml.gpus = [self.real_gpu] if self.real_gpu else []
        for change in (self.start, *(self.fixes[name] for name in self.applied)):
            change(machine.environments[0])
        return snapshot

    def reach(self):
        return nullcontext()

    def smoke(self, report, command, progress):
        self.smoked.append(list(self.applied))
        return [StageResult("import", "failed" if self.breaks_smoke in self.applied else "passed", "torch")]

    def plan(self, target, finding, offer, progress):
        change = self.fixes.get(offer.id, NotApplicableError("It is not scripted."))
        if isinstance(change, Exception):
            raise change
        return Plan(finding, offer, [Change([offer.id], disruptive=self.disruptive)])

    @contextmanager
    def transaction(self):
        yield self

    def prepare(self, plan):
        if self.fails_to_prepare:
            raise self.fails_to_prepare

    def apply(self, plan):
        self.applied.append(plan.offer.id)
        return "1"

    def rollback_last(self):
        self.applied.pop()

    def commit(self):
        self.kept = list(self.applied)

    def history(self):
        return []

    def undo(self, run):
        return None


def run(place, **fix_options):
    """The outcome and the detail of each fix."""
    report = repair(place, diagnose(place.scan(), Assumptions("gb10")), FixOptions(**fix_options), Progress())
    assert place.applied == (place.kept or [])
    return {entry.fix: (entry.outcome, entry.detail) for entry in report.targets[-1].applied}


def ptxas_ends(place, outcome, words, **fix_options):
    ended = run(place, **fix_options)["triton-ptxas"]
    assert (ended[0], words in ended[1], place.kept) == (outcome, True, None), ended


def test_a_cure_is_kept():
    place = Scripted(triton_ptxas=CURE)
    assert (run(place), place.kept) == ({"triton-ptxas": ("fixed", "")}, ["triton-ptxas"])


def test_the_proof_is_the_strongest_stage_that_passed():
    for stage, on_gpu, proof in (
        ("import", False, "scan"),
        ("compile", False, "compile"),
        ("inference", True, "gpu"),
    ):
        place = Scripted(triton_ptxas=CURE)
        place.smoke = Mock(return_value=[StageResult(stage, "passed", "", on_gpu)])
        report = repair(place, diagnose(place.scan(), Assumptions("gb10")), FixOptions(), Progress())
        assert report.targets[-1].applied[0].proof == proof


def test_no_smoke_test_runs_while_the_only_fix_waits_for_consent():
    place = Scripted(triton_ptxas=CURE)
    place.disruptive = "It edits your Compose file."
    report = diagnose(place.scan(), Assumptions("gb10"))
    assert repair(place, report, FixOptions(), Progress()).targets[-1].smoke is None
    assert repair(place, report, FixOptions(yes=True), Progress()).targets[-1].smoke


def test_a_fix_that_does_not_help():
    ptxas_ends(Scripted(triton_ptxas=nothing), "rolled-back", "It did not help")


def test_a_finding_that_goes_because_its_facts_cannot_be_read():
    def blind(environment):
        environment.triton = None
        environment.unknowns.append(Unknown("Triton's ptxas", "Permission denied."))

    ptxas_ends(Scripted(triton_ptxas=blind), "rolled-back", "this could not be read")


def test_a_chain_that_holds_is_kept_whole():
    place = Scripted(triton_ptxas=both(CURE, no_compiler), c_compiler=restore_compiler)
    run(place)
    assert place.kept == ["triton-ptxas", "c-compiler"]


def restore_compiler(environment):
    environment.compilers = recorded("vllm-0.11.0").machines[0].environments[0].compilers


def test_a_chain_that_fails_part_way_is_rolled_back_whole():
    place = Scripted(triton_ptxas=both(CURE, no_compiler), c_compiler=nothing)
    ptxas_ends(place, "rolled-back", "It led to an error that could not be fixed")


def test_a_chain_has_an_end(monkeypatch):
    monkeypatch.setattr(runner, "_LONGEST_CHAIN", 1)
    place = Scripted(triton_ptxas=both(CURE, no_compiler), c_compiler=restore_compiler)
    ptxas_ends(place, "rolled-back", "It led to an error")


def test_a_gpu_that_is_really_here_would_break():
    place = Scripted(real_gpu=Gpu(name="H100", capability=90), triton_ptxas=CURE_WITHOUT_HOPPER)
    ptxas_ends(place, "rolled-back", "It would break a GPU in this machine")


@pytest.mark.parametrize("is_quick", [False, True])
def test_a_smoke_stage_gets_worse(is_quick):
    place = Scripted(triton_ptxas=CURE, breaks_smoke="triton-ptxas")
    place.is_quick = is_quick
    ptxas_ends(place, "rolled-back", "passed before")
    assert sorted(place.smoked) == [[], ["triton-ptxas"]]


def test_a_quick_fix_that_passes_is_smoke_tested_once():
    place = Scripted(triton_ptxas=CURE)
    place.is_quick = True
    run(place)
    assert (place.kept, place.smoked) == (["triton-ptxas"], [["triton-ptxas"]])


def test_a_quick_fix_stays_where_the_stage_failed_before_too():
    place = Scripted(triton_ptxas=CURE)
    place.is_quick, place.smoke = True, Mock(return_value=[StageResult("import", "failed", "")])
    assert (run(place), place.kept) == ({"triton-ptxas": ("fixed", "")}, ["triton-ptxas"])


@pytest.mark.parametrize(
    ("cause", "smokes", "proof"), [("toolkit-too-old", 1, "compile"), ("ptxas-too-old", 2, "scan")]
)
def test_a_stage_that_fails_of_another_known_error_needs_no_comparing(cause, smokes, proof):
    def old_nvrtc(environment):
        runtimes = next(load for load in environment.linking.loads if load.package == "torch").runtimes
        runtimes.append(Runtime("NVRTC", "/lib/libnvrtc.so.12", release="12.8"))

    place = Scripted(old_nvrtc, triton_ptxas=CURE)
    failed = StageResult(
        "compile", "failed", "", findings=[Finding("error", "", cause=cause)], passed_in_part=True
    )
    place.is_quick, place.smoke = True, Mock(return_value=[failed])
    options = FixOptions(only=["ptxas-too-old"])
    report = repair(place, diagnose(place.scan(), Assumptions("gb10")), options, Progress())
    assert (place.smoke.call_count, report.targets[-1].applied[0].proof) == (smokes, proof)


def test_a_chain_that_begins_with_a_quick_fix_is_compared_with_the_start():
    place = Scripted(
        triton_ptxas=both(CURE, no_compiler), c_compiler=restore_compiler, breaks_smoke="c-compiler"
    )
    place.is_quick = True
    ptxas_ends(place, "rolled-back", "It led to an error")
    assert place.smoked[0] == []


def test_half_a_cure_that_breaks_another_gpu_is_not_kept():
    ptxas_ends(Scripted(no_kernels, triton_ptxas=CURE_WITHOUT_HOPPER), "rolled-back", "break another GPU")


@pytest.mark.parametrize(
    ("start", "change", "only"),
    [
        (no_kernels, CURE, ()),
        (nothing, CURE_WITHOUT_HOPPER, ()),
        (no_kernels, CURE_WITHOUT_HOPPER, ["triton-ptxas"]),
    ],
    ids=["half a cure that breaks nothing", "a whole cure", "the one fix that was asked for"],
)
def test_other_cures_stay(start, change, only):
    place = Scripted(start, triton_ptxas=change)
    run(place, only=only)
    assert place.kept == ["triton-ptxas"]


def test_a_cure_after_a_dropped_one_is_made_again():
    place = Scripted(
        both(no_kernels, bad_arch_list), triton_ptxas=CURE_WITHOUT_HOPPER, torch_arch_list=good_arch_list
    )
    run(place, only=["missing-kernels", "ptxas-too-old", "arch-list"])
    assert place.kept == ["torch-arch-list"]


def test_a_disruptive_fix_needs_consent():
    place = Scripted(triton_ptxas=CURE)
    place.disruptive = "A process is using it."
    ptxas_ends(place, "skipped", "add --yes")
    assert run(place, yes=True)["triton-ptxas"][0] == "fixed"


def test_a_manual_fix_is_never_applied():
    place = Scripted(no_compiler, system_compiler=restore_compiler)
    assert run(place, only=["system-compiler"]) == {
        "system-compiler": ("skipped", "doctor cannot do this for you.")
    }


def test_a_fix_that_was_not_asked_for_is_not_applied():
    assert run(Scripted(triton_ptxas=CURE), only=["arch-list"]) == {}


def test_a_warning_is_left_alone():
    def short_list(environment):
        environment.variables["TORCH_CUDA_ARCH_LIST"] = "7.5"

    assert run(Scripted(both(CURE, short_list), torch_arch_list=good_arch_list)) == {}


def test_a_dry_run_applies_nothing():
    ptxas_ends(Scripted(triton_ptxas=CURE), "planned", "", dry_run=True)


def test_an_interrupted_run_blocks_every_fix():
    place = Scripted(lambda environment: environment.runs.update({"1": "applying"}), triton_ptxas=CURE)
    ptxas_ends(place, "skipped", "doctor undo")


@pytest.mark.parametrize(("error", "outcome"), [(NotApplicableError, "skipped"), (DoctorError, "failed")])
def test_a_fix_that_cannot_be_planned(error, outcome):
    ptxas_ends(Scripted(triton_ptxas=error("No wheel.")), outcome, "No wheel.")


def test_a_fix_that_cannot_be_prepared():
    place = Scripted(triton_ptxas=CURE)
    place.fails_to_prepare = DoctorError("The download failed.")
    ptxas_ends(place, "failed", "The download failed.")


@pytest.mark.parametrize("when", ["planning", "preparing"])
def test_a_lost_target_ends_the_run(when):
    place = Scripted(triton_ptxas=TransportError("It is gone.") if when == "planning" else CURE)
    place.fails_to_prepare = TransportError("It is gone.") if when == "preparing" else None
    with pytest.raises(TransportError):
        run(place)
    assert place.kept is None


class Skewed(Scripted):
    """Only a run shows its fault. The search ends in the fix `found`, which cures it unless told otherwise."""

    def __init__(self, cures=True, safety="safe", in_smoke=True):
        super().__init__(start=CURE, found=nothing)
        self.cures, self.in_smoke, self.searches, self.smokes = cures, in_smoke, 0, 0
        run = ShownByRun("/opt/vllm-0.11.0", is_blamed=True)
        check = Check("load" if in_smoke else "check")
        offer = Offer("search", safety, "Search.")
        self.skew = Finding(
            "error", "app lacks it.", run=run, cause="version-skew", fixes=[offer], check=check
        )

    def shown(self, *_):
        return [] if self.applied and self.cures else [self.skew]

    def smoke(self, report, command, progress):
        self.smokes += 1
        found = self.shown() if self.in_smoke else []
        return [StageResult("load", "failed" if found else "passed", "", findings=found)]

    def plan(self, target, finding, offer, progress):
        def search(offer):
            self.searches += 1
            yield replace(offer, id="found", safety="safe")

        return Plan(
            finding, offer, [Change([], search=search if offer.id == "search" else None, check=finding.check)]
        )

    def outcomes(self, **options):
        report = diagnose(self.scan(), Assumptions("gb10"))
        report.targets[-1].adopt([] if self.in_smoke else [self.skew])
        applied = repair(self, report, FixOptions(**options), Progress()).targets[-1].applied
        return [(entry.fix, entry.outcome) for entry in applied]


@pytest.mark.parametrize("in_smoke", [True, False])
@pytest.mark.parametrize(("cures", "outcome"), [(True, "fixed"), (False, "rolled-back")])
def test_what_a_run_shows_is_searched_for_and_run_again(monkeypatch, in_smoke, cures, outcome):
    place = Skewed(cures, in_smoke=in_smoke)
    monkeypatch.setattr(
        Interpreter, "run", lambda *_: StageResult("check", "passed" if cures else "failed", "")
    )
    monkeypatch.setattr(verifying, "findings_in", place.shown)
    assert place.outcomes() == [("found", outcome)]


@pytest.mark.parametrize("status", ["failed", "skipped"])
def test_a_check_that_no_longer_shows_the_fault_and_does_not_succeed_proves_nothing(monkeypatch, status):
    place = Skewed(in_smoke=False)
    monkeypatch.setattr(Interpreter, "run", lambda *_: StageResult("check", status, "It timed out."))
    monkeypatch.setattr(verifying, "findings_in", place.shown)
    assert (place.outcomes(), place.kept) == ([("found", "rolled-back")], None)


def test_an_interrupt_keeps_the_fixes_that_were_proved():
    place = Scripted(bad_arch_list, triton_ptxas=CURE, torch_arch_list=good_arch_list)
    apply = place.apply
    place.apply = lambda plan: Mock(side_effect=KeyboardInterrupt)() if place.applied else apply(plan)
    with pytest.raises(KeyboardInterrupt):
        run(place, only=["ptxas-too-old", "arch-list"])
    assert place.kept == place.applied and len(place.kept) == 1


def test_nothing_is_searched_or_run_before_consent_or_in_a_dry_run():
    place = Skewed(safety="disruptive", in_smoke=False)
    assert place.outcomes() == [("search", "skipped")]
    assert place.outcomes(yes=True, dry_run=True) == [("search", "planned")]
    assert (place.searches, place.smokes) == (0, 0)
