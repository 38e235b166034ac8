from dataclasses import replace

from doctor.api.explain import Source, explain
from doctor.diagnose.diagnosis import Diagnosis
from doctor.diagnose.engine import diagnose
from doctor.diagnose.merging import merge
from doctor.model.findings import Finding, ShownByRun
from doctor.stack.context import Assumptions
from tests.support.recorded import recorded

ROOT = Finding("error", "Another torch is imported.", subject="torch", cause="package-shadowed")
OTHER = Finding("warning", "It was built for another torch.", subject="torchvision", cause="abi-mismatch")
SHOWN = Finding("error", "", cause="abi-mismatch", line="undefined symbol", run=ShownByRun("env"))


def merged(*findings):
    target = Diagnosis("env", "environment", "env", findings=list(findings))
    assert merge(SHOWN, [target], "a check")
    return [(finding.cause, finding.severity) for finding in target.findings]


def test_what_a_run_shows_comes_first_as_an_error():
    assert merged(ROOT, OTHER) == [("abi-mismatch", "error"), ("package-shadowed", "error")]


def test_a_consequence_that_a_run_shows_stays_after_its_root():
    consequence = replace(OTHER, caused_by=ROOT.cause)
    assert merged(ROOT, consequence) == [("package-shadowed", "error"), ("abi-mismatch", "error")]


def advice_for(log, snapshot, assumed):
    (read,) = explain([Source.pasted("log", log)], assumed, diagnose(snapshot, assumed)).logs
    return read.diagnosis.findings[0].fixes[0].instructions


def test_a_log_gets_the_commands_of_a_scans_manual_fix():
    snapshot = recorded("torch-2.6.0")
    (host,) = snapshot.machines
    vars(host.platform).update(other_maker="AMD", amd_compute=True, amd_targets=["gfx1031"])
    vars(host.environments[0].torch).update(cuda=None, hip="6.4", amd_targets=["gfx1030"])
    log = "RuntimeError: HIP error: invalid device function"
    assert any("HSA_OVERRIDE_GFX_VERSION" in line for line in advice_for(log, snapshot, Assumptions()))


def test_a_log_gets_a_scans_fix_for_the_shell_of_that_machine():
    snapshot = recorded("vllm-0.11.0")
    snapshot.machines[0].environments[0].system = "Windows"
    log = "ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'"
    assert any(line.startswith("$env:TRITON") for line in advice_for(log, snapshot, Assumptions("gb10")))
