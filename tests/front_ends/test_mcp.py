"""`doctor mcp`, through the official client."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.command import DOCTOR, doctor
from tests.support.models import model_folder
from tests.support.schemas import validate
from tests.support.skews import versions
from tests.wheels.miniature import UP_TO_BLACKWELL, UP_TO_HOPPER, torch

NO_KERNELS = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def session(index, variables, tmp_path):
    """Gives the tools, the results of these calls, and the progress that was told."""
    # Here, because every worker collects this file, and the import takes a second.
    from mcp import Client, StdioServerParameters

    index.publish(torch("2.7.1", "12.6", UP_TO_HOPPER), torch("2.8.0", "12.8", UP_TO_BLACKWELL))

    async def talk(flags, calls):
        told = []

        async def hear(number, total, message):
            told.append(message)

        server = StdioServerParameters(command=DOCTOR, args=["mcp", *flags], env=variables, cwd=tmp_path)
        async with Client(server) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, [await client.call_tool(*call, progress_callback=hear) for call in calls], told

    return lambda flags, *calls: asyncio.run(talk(flags, calls))


def report(result):
    assert not result.is_error, result
    validate(document := result.structured_content, "report")
    assert json.loads(result.content[0].text) == document
    return document


def causes(result):
    return [finding["cause"] for target in report(result)["targets"] for finding in target["findings"]]


def outcomes(result):
    return [entry["outcome"] for target in report(result)["targets"] for entry in target.get("applied", ())]


def files_in(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in paths}


@pytest.mark.fixes
def test_without_the_flag_each_tool_answers_and_no_file_changes(session, stack, variables, tmp_path):
    stack.add("lib", "2.0", {"lib/__init__.py": ""}).add(
        "app", "1.0", {"app/__init__.py": "from lib import x"}
    )
    skew = subprocess.run([stack.python, "-B", "-c", "import app"], capture_output=True, text=True).stderr
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    app = model_folder(tmp_path / "app")
    (app / "requirements.txt").write_text("torch==2.7.1\n")
    (app / "run.log").write_text(NO_KERNELS)
    place = {"python": str(stack), "gpu": "rtx5090"}
    watched = (stack.folder, app, type(app)(variables["XDG_STATE_HOME"]))
    before = files_in(*watched)
    tools, (scan, text, file, project, model, plan, *refused), _ = session(
        [],
        ("scan", place),
        ("explain", {"text": skew, "python": str(stack)}),
        ("explain", {"path": "app/run.log"}),
        ("project", {"path": "app", "gpu": "rtx5090", "python_version": "{}.{}".format(*sys.version_info)}),
        ("model", {"model": "app", "python": str(stack), "gpu": "t4"}),
        ("plan", place),
        ("fix", place),
        ("undo", {"python": str(stack)}),
        ("scan", {"python": "absent"}),
        ("explain", {"path": "-"}),
        ("explain", {}),
    )
    assert list(tools) == ["scan", "explain", "project", "model", "plan"]
    assert all(tool.annotations.read_only_hint for tool in tools.values())
    assert report(scan) == doctor("--python", stack, "--gpu", "rtx5090", "--json").json
    assert causes(scan) == causes(file) == causes(project) == ["missing-kernels"]
    assert report(text)["verdict"] == "app 1.0 uses lib.x, which lib 2.0 lacks."
    assert "gpu-memory" in causes(model) and outcomes(plan)[-1] == "planned"
    assert all(result.is_error for result in refused)
    validate(refused[2].structured_content, "error")
    assert "absent does not exist" in refused[2].structured_content["error"]
    assert files_in(*watched) == before


@pytest.mark.fixes
def test_with_the_flag_a_safe_fix_is_applied_and_undone(session, stack):
    place = {"python": str(stack), "gpu": "rtx5090"}
    calls = [("fix", place), ("scan", place), ("undo", {"python": str(stack)}), ("scan", place)]
    tools, (fixed, healthy, undone, broken), told = session(["--allow-changes"], *calls)
    assert not tools["fix"].annotations.read_only_hint and not tools["undo"].annotations.read_only_hint
    assert outcomes(fixed) == ["fixed"] and told
    assert undone.structured_content["targets"][0]["undone"]["run"] == "1"
    assert (causes(healthy), causes(broken)) == ([], ["missing-kernels"])


@pytest.mark.fixes
def test_a_disruptive_fix_needs_the_persons_flag_and_the_argument(session, stack):
    place = {"python": str(stack), "gpu": "rtx5090"}
    waiting = [stack.python, "-c", "import sys, torch; print(flush=True); sys.stdin.read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        _, (asked,), _ = session(["--allow-changes"], ("fix", place | {"yes": True}))
        assert set(outcomes(asked)) == {"skipped"} and versions(stack.python)["torch"].startswith("2.7.1")
        _, (unasked, both), _ = session(
            ["--allow-changes", "--yes"], ("fix", place), ("fix", place | {"yes": True})
        )
    assert set(outcomes(unasked)) == {"skipped"} and outcomes(both) == ["fixed"]


@pytest.mark.parametrize("flags", [["--yes"], ["--allow-changes", "--python", "env"]])
def test_a_flag_that_would_do_nothing_is_refused(flags):
    assert doctor("mcp", *flags).code == 2


def test_without_the_extra_it_says_how_to_install_it():
    program = "import sys; sys.modules['mcp'] = None; from doctor.cli import main; sys.exit(main(['mcp']))"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, input="")
    assert (result.returncode, result.stdout) == (2, "") and "'gpu-stack-doctor[mcp]'" in result.stderr
