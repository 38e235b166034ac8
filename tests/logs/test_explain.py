"""The `explain` command."""

import gzip
import io
import json
import sys
from pathlib import Path

import pytest

from doctor.cli import main
from tests.logs.test_cases import FOLDER
from tests.support.recorded import path_of

PTXAS_LOG = FOLDER / "vllm-desk-box-serve.log"


@pytest.fixture
def explain(capsys):
    def run(*arguments):
        code = main(["explain", *map(str, arguments)])
        return code, *capsys.readouterr()

    return run


def test_the_text_has_the_line_then_the_fix_then_what_is_ruled_out(explain):
    code, out, _ = explain(PTXAS_LOG)
    assert code == 1
    assert out.index("line 12:") < out.index("nvidia-cuda-nvcc-cu12==12.9.86") < out.index("Ruled out")


def test_an_unrelated_failure_gets_its_last_error_and_no_cause(explain):
    code, out, _ = explain(FOLDER / "segmenter-nightly-eval.log")
    assert code == 3
    assert "No cause" in out
    assert "line 9:\n    FileNotFoundError: [Errno 2]" in out


def test_the_command_that_fixes_it_has_a_line_of_its_own(explain):
    assert f"doctor explain {PTXAS_LOG} --fix" in map(str.strip, explain(PTXAS_LOG)[1].splitlines())


def test_a_warning_is_said_not_to_be_a_failure(explain, tmp_path):
    (tmp_path / "log").write_text(
        "Failed to get device capability: SM 12.x requires CUDA >= 12.9.\nServing\n"
    )
    assert "only a warning" in explain(tmp_path / "log")[1]
    assert "only a warning" not in explain(PTXAS_LOG)[1]


def test_a_scan_without_gpu_software_asks_for_the_right_place(explain, empty_environment):
    assert "found no GPU software" in explain(PTXAS_LOG, "--from", empty_environment, "--gpu", "gb10")[1]


def test_markdown_gives_the_summary_as_its_heading_and_once_in_the_report(explain):
    assert explain(PTXAS_LOG, "--markdown")[1].count("cannot assemble for") == 2


def test_each_log_is_a_target(explain):
    code, out, _ = explain(FOLDER / "splat-first-jit.log", FOLDER / "llama-cli-homelab-bench.log", "--json")
    assert (code, [target["status"] for target in json.loads(out)["targets"]]) == (1, ["ok", "warning"])


def test_a_cause_can_be_ignored(explain):
    assert explain(PTXAS_LOG, "--ignore", "ptxas-too-old")[0] == 0


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (gzip.compress(b"", mtime=0), "is empty"),
        (b"\x1f\x8b\x08junk", "is damaged"),
        (Path("/bin/sh").read_bytes(), "is a binary file"),
        (bytes(range(256)) * 40, "is a binary file"),
        ("folder", "is a folder"),
        (None, "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_log_gets_one_line(explain, tmp_path, content, complaint):
    path = tmp_path / "log"
    if content is not None:
        path.mkdir() if content == "folder" else path.write_bytes(content)
    code, out, err = explain(path)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert complaint in err


def test_empty_standard_input_is_refused(explain, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert explain("-")[0] == 2


def test_a_log_that_is_cut_short_is_not_called_healthy(explain, tmp_path):
    path = tmp_path / "log.gz"
    path.write_bytes(gzip.compress("".join(f"step {n}\n" for n in range(5000)).encode())[:-200])
    code, out, _ = explain(path)
    assert code == 3
    assert "damaged or incomplete" in out


@pytest.mark.parametrize("form", ["--plain", "--markdown"])
def test_escape_sequences_never_reach_the_terminal(explain, tmp_path, form):
    path = tmp_path / "a\x1b[2J.log"
    path.write_text("\x1b]0;title\x07\x1bc\x9b2J\u202e RuntimeError: CUDA out of memory ``` \x1bP+q\x08\n")
    code, out, _ = explain(path, form)
    assert code == 1
    assert not set(out) & set("\x1b\x07\x08\x9b\u202e")


def test_markdown_is_redacted(explain, tmp_path):
    path = tmp_path / "log"
    path.write_text("ImportError: /home/someone/v/_C.so: undefined symbol: _ZN3c105ErrorC2E token=abc123\n")
    out = explain(path, "--markdown")[1]
    assert "abi-mismatch" in out
    assert "someone" not in out
    assert "abc123" not in out


@pytest.mark.parametrize(("gpu", "confirmed"), [("gb10", True), ("h100", False)])
def test_a_scan_confirms_the_cause_or_does_not(explain, gpu, confirmed):
    code, out, _ = explain(PTXAS_LOG, "--from", path_of("vllm-0.11.0"), "--gpu", gpu, "--json")
    log, *_, environment = json.loads(out)["targets"]
    assert (code, log["findings"][0]["confirmed"]) == (1, confirmed)
    if confirmed:
        assert log["findings"][0]["fixes"][0]["summary"] == environment["findings"][0]["fixes"][0]["summary"]


def test_a_scan_without_a_gpu_cannot_confirm_and_says_how_it_could(explain):
    from_snapshot = (PTXAS_LOG, "--from", path_of("vllm-0.11.0"))
    assert "Add --gpu GB10." in explain(*from_snapshot)[1]
    assert "Confirmed by the scan" in explain(*from_snapshot, "--gpu", "gb10")[1]


def test_a_failure_with_no_known_cause_gets_no_tick(explain, tmp_path):
    path = tmp_path / "log"
    path.write_text(
        'Traceback (most recent call last):\n  File "/v/site-packages/solver/core.py", line 3, in step\n'
        "ValueError: the grid is odd\n\nThe above exception was the direct cause of the following exception:\n\n"
        'Traceback (most recent call last):\n  File "/srv/run.py", line 9, in main\nRuntimeError: step failed\n'
    )
    code, out, _ = explain(path, "--json")
    (log,) = json.loads(out)["targets"]
    assert (code, log["status"]) == (3, "unknown")
    assert (log["unexplained"]["line"], log["unexplained"]["package"]) == (
        "ValueError: the grid is odd",
        "solver",
    )
    assert "issues of solver" in log["unexplained"]["next_step"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("E0130 10:18:57.178395 9272 pool.cc:585] The pool is closed\n", "unknown"),
        ("解析失败\n", "unknown"),
        ("Process finished with exit code -1073740791 (0xC0000409)\n", "unknown"),
        ("loading\nreader: invalid header\n", "unknown"),
        ('msg="inference compute" id=cpu library=cpu\nListening on 127.0.0.1:11434\n', "unknown"),
        ("triton.runtime.errors.OutOfResources: out of resource: shared memory\n", "unknown"),
        ("ModuleNotFoundError: No module named 'nodes'\nINFO: Application startup complete.\n", "unknown"),
        ("skipped 3 invalid samples\nstep 1 loss 0.5\n", "ok"),
        ("ValueError: bad prompt\nINFO: Application startup complete.\n", "ok"),
        ("INFO failed to find an optional plugin\nstep 1 loss 0.5\n", "ok"),
    ],
)
def test_a_tick_is_for_a_log_that_shows_no_failure(explain, tmp_path, text, status):
    (tmp_path / "log").write_text(text)
    code, out, _ = explain(tmp_path / "log", "--json")
    assert (code, json.loads(out)["targets"][0]["status"]) == (0 if status == "ok" else 3, status)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch\n"),
        ("pasted", "# pins\ntorch==2.6.0\nvllm\n"),
        ("pyproject.toml", "[project]\n"),
        ("uv.lock", "version = 1\n"),
        ("Dockerfile", "FROM ubuntu\n"),
    ],
)
def test_a_projects_file_is_sent_to_project(explain, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    code, out, _ = explain(tmp_path / name)
    assert (code, "--project" in out, "✓" in out) == (3, True, False)
