"""`explain` with other processes: an open stream, and an environment to fix."""

import gzip
import select
import signal
import subprocess
import sys

import pytest

from tests.logs.test_cases import FOLDER
from tests.logs.test_explain import PTXAS_LOG
from tests.support.command import doctor


def test_fix_leaves_alone_what_the_log_does_not_show(small):
    small.add_torch("2.6.0", "12.4", "sm_80 sm_90")
    result = doctor("explain", PTXAS_LOG, "--python", small, "--gpu", "rtx5090", "--fix", "--json")
    assert (result.code, result.causes()) == (1, ["ptxas-too-old", "missing-kernels"])
    assert "applied" not in result.target()


def test_a_failed_smoke_stage_comes_back_as_a_cause(small):
    small.add_torch()
    command = "echo 'RuntimeError: CUDA out of memory.' >&2; exit 1"
    result = doctor("smoke", "--python", small, "--smoke-command", f'sh -c "{command}"', "--json")
    stage = result.target()["smoke"][-1]
    assert (stage["status"], [finding["cause"] for finding in stage["findings"]]) == (
        "failed",
        ["gpu-memory"],
    )


def test_a_stream_that_stays_open_tells_its_cause_and_ends_on_ctrl_c():
    command = [sys.executable, "-m", "doctor", "explain", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(PTXAS_LOG.read_bytes())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 60)[0]
        assert b"ptxas-too-old" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read().count(b"line 12:"), process.wait()) == (1, 1)


@pytest.mark.fixes
def test_fix_gives_mineru_a_model_source_that_it_can_reach(small):
    small.add_torch().add("mineru", "2.5.4", {"mineru/__init__.py": ""})
    log = FOLDER / "hub-unreachable-in-build.log"
    result = doctor("explain", log, "--python", small, "--gpu", "h100", "--fix", "--json")
    assert [(each["fix"], each["outcome"]) for each in result.target()["applied"]] == [
        ("mineru-model-source", "fixed")
    ]
    shown = [small.python, "-c", "import os; print(os.environ['MINERU_MODEL_SOURCE'])"]
    assert subprocess.check_output(shown, text=True) == "modelscope\n"


def test_the_installed_command_reads_a_pipe():
    result = doctor("explain", "-", "--json", data=gzip.compress(PTXAS_LOG.read_bytes()))
    log = result.target("log")
    (finding,) = log["findings"]
    assert (result.code, log["status"], log["facts"]["gpu"]) == (1, "error", "GB10")
    assert (finding["cause"], finding["line_number"], finding["gpus"]) == ("ptxas-too-old", 12, ["GB10"])
    assert finding["line"].endswith("is not defined for option 'gpu-name'")
    assert [(fix["id"], fix["safety"]) for fix in finding["fixes"]] == [("triton-ptxas", "safe")]
    assert [line["line_number"] for line in log["ruled_out"]] == [3, 15]
