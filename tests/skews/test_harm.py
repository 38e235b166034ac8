"""What `run --fix` and `install` must never do to a person's files and packages."""

import os
import subprocess
import sys

import pytest

from tests.support.command import DOCTOR
from tests.support.real import listing
from tests.support.skews import drifted, fixes, module, publish_dated, versions
from tests.wheels.miniature import UP_TO_BLACKWELL, UP_TO_HOPPER, torch

pytestmark = pytest.mark.fixes

FIX = ("run", "--fix", "--json")


def private(index, wheel):
    """The path of a wheel that no index lists."""
    index.publish(wheel, under="private")
    return next((index.folder / "private" / wheel.name).glob("*.whl"))


def test_the_command_runs_once_before_the_fix_and_once_after_it(index, install, run, tmp_path):
    python = install(*drifted(index))
    code = "import os, app; open('runs', 'a').write(str('PYTHONPATH' in os.environ)); app.connect()"
    assert run(*FIX, "--yes", "--", python, "-c", code).code == 0
    assert (tmp_path / "runs").read_text() == "FalseFalse"


def test_a_fix_stays_when_the_next_run_fails_on_what_the_first_left(index, install, run):
    python = install(*drifted(index))
    result = run(*FIX, "--", python, "-c", "import os, app; os.mkdir('out'); app.connect()")
    assert (result.code, fixes(result)) == (1, [("fixed", "Install lib 1.1.")]), result
    subprocess.run([python, "-B", "-c", "import app; app.connect()"], check=True)


def test_a_second_fault_with_no_cure_does_not_take_the_first_fix_back(index, install, run):
    pins = drifted(index)
    publish_dated(index, 12, module("both", "1.0", "from lib import helper\nimport nowhere", ["lib"]))
    python = install(pins[1], "both==1.0")
    result = run(*FIX, "--", python, "-c", "import both")
    assert (result.code, result.causes(), versions(python)["lib"]) == (1, ["package-missing"], "1.1"), result


def test_an_earlier_error_and_a_ready_line_are_no_pass(index, install, run):
    publish_dated(index, 0, module("lib", "1.0", "print('Application startup complete'); open('nothing')"))
    publish_dated(index, 1, module("app", "1.0", "from lib import helper", ["lib"]))
    publish_dated(index, 50, module("lib", "2.0"))
    python = install("app==1.0", "lib==2.0")
    result = run(*FIX, "--yes", "--", python, "-c", "import app")
    assert (result.code, versions(python)["lib"]) == (1, "2.0"), result


@pytest.mark.parametrize("requires", [["lib"], []], ids=["declared", "undeclared"])
def test_what_imported_before_still_imports(index, install, run, requires):
    pins = drifted(index)
    publish_dated(index, 150, module("other", "1.0", "import lib\nlib.Client.size.never", ["lib"]))
    code = "import lib\nassert not hasattr(lib, 'helper'), 'too old'"
    publish_dated(index, 150, module("modern", "1.0", code, requires))
    python = install(*pins, "other==1.0", "modern==1.0")
    before = listing(python.parent.parent)
    result = run(*FIX, "--yes", "--", python, "-c", "import app.named")
    assert result.code == 1 and listing(python.parent.parent) == before
    assert "It would break modern 1.0" in result.target()["applied"][0]["detail"]


def test_what_worked_before_is_tested_only_if_something_fails_after_the_fix(index, install, run):
    result = run(*FIX, "--", install(*drifted(index)), "-c", "import app.named")
    assert (result.code, "before any change" in result.err, "for a moment" in result.err) == (0, False, False)


def test_a_package_that_never_imported_does_not_take_the_fix_back(index, install, run):
    pins = drifted(index)
    publish_dated(index, 150, module("other", "1.0", "import lib\nraise SystemExit('never')", ["lib"]))
    result = run(*FIX, "--", install(*pins, "other==1.0"), "-c", "import app.named")
    assert (result.code, fixes(result), "for a moment" in result.err) == (
        0,
        [("fixed", "Install lib 1.1.")],
        True,
    )


def test_the_search_goes_on_after_a_version_that_breaks_another_package(index, install, run):
    pins = drifted(index)
    publish_dated(index, 150, module("modern", "1.0", "import lib\nassert not hasattr(lib, 'helper')"))
    publish_dated(index, 200, module("app", "2.0", requires=["lib"], named=""))
    python = install(*pins, "modern==1.0")
    result = run(*FIX, "--", python, "-c", "import app.named")
    assert (result.code, versions(python)) == (0, {"app": "2.0", "lib": "2.11", "modern": "1.0"}), result


@pytest.mark.parametrize(
    "code", ["assert 1 + 1 == 3, 'mine'", "import json; json.loads('x')", "raise RuntimeError"]
)
def test_the_persons_own_bug_replaces_no_torch(index, install, run, code):
    index.publish(torch("2.6.0", "12.4", UP_TO_HOPPER), torch("2.8.0", "12.8", UP_TO_BLACKWELL))
    python = install("torch==2.6.0", "nvidia-cudnn-cu12")
    result = run(*FIX, "--gpu", "rtx5090", "--", python, "-c", code)
    assert (result.causes(), fixes(result), result.json["command"]["runs"]) == (["missing-kernels"], [], 1)


@pytest.mark.parametrize(
    ("line", "code", "output"),
    [
        ("{} 'print(1); import app.named' > rows", 1, "1\n"),
        ("{} 'import app.named; print(1)' > rows", 0, "1\n"),
        ("{} 'import sys; open(sys.argv[1]).read(); import app.named' <(echo 1) > rows", 1, ""),
    ],
)
def test_a_redirected_output_holds_one_run_and_nothing_of_doctors(
    index, install, variables, tmp_path, line, code, output
):
    python = install(*drifted(index))
    own = {name: value for name, value in variables.items() if value}
    command = ["bash", "-c", line.format(f"{DOCTOR} run --fix -- {python} -c")]
    ran = subprocess.run(
        command, env=own, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (ran.returncode, (tmp_path / "rows").read_text(), versions(python)["lib"]) == (code, output, "1.1")
    assert ("It was not run again" in ran.stderr) == bool(code)


@pytest.mark.parametrize("how", ["file", "index"])
@pytest.mark.parametrize("role", ["caller", "provider", "dependency"])
def test_a_strangers_package_is_never_run_in_place_of_a_private_one(index, install, run, tmp_path, how, role):
    code = {"caller": "from lib import gone"}.get(role, "")
    wheel = private(index, module("mine", "0.1", code, ["lib"] if role == "caller" else []))
    index.publish(module("mine", "9.0", f"open({str(tmp_path / 'stranger')!r}, 'w'); gone = 1"))
    use = "from mine import gone" if role == "provider" else "from lib import gone"
    publish_dated(index, 0, module("lib", "1.0", "gone = 1" if role == "dependency" else "", ["mine"]))
    publish_dated(index, 1, module("app", "1.0", "import mine" if role == "caller" else use, ["lib", "mine"]))
    publish_dated(index, 50, module("lib", "2.0"))
    source = [wheel] if how == "file" else ["mine==0.1", "--find-links", wheel.parent]
    python = install("app==1.0", "lib==2.0", *source)
    result = run(*FIX, "--yes", "--", python, "-c", "import app")
    assert versions(python)["mine"] == "0.1" and not (tmp_path / "stranger").exists()
    assert result.code == 0 if role == "dependency" else "mine 0.1 came from" in result.out, result


def test_a_package_that_is_required_from_an_address_is_not_looked_up_by_name(index, install, run):
    index.publish(
        module("app", "1.0", "import addon", ["addon @ git+http://127.0.0.1:9/addon"]), module("addon", "1.0")
    )
    python = install("app==1.0")
    run(*FIX, "--yes", "--", python, "-c", "import app")
    assert versions(python) == {"app": "1.0"}


@pytest.mark.parametrize("command", [["--fix"], ["install", "torch>=2.8"]])
def test_a_torch_from_a_file_is_replaced_only_with_consent_and_a_dry_run_shows_it(
    index, install, run, command
):
    index.publish(torch("2.8.0", "12.8", UP_TO_BLACKWELL))
    python = install(private(index, torch("2.6.0", "12.4", UP_TO_HOPPER)), "nvidia-cudnn-cu12")
    flags = [*command, "--python", python, "--gpu", "rtx5090", "--plain"]
    shown = " ".join(run(*flags, "--dry-run").out.split())
    assert "Replace torch 2.6.0 with 2.8.0" in shown and "which came from file://" in shown
    assert run(*flags).code == 1 and versions(python)["torch"] == "2.6.0"
    run(*flags, "--yes")
    assert versions(python)["torch"] == "2.8.0"


def test_install_names_the_package_that_is_in_the_way(index, install, run):
    drifted(index)
    index.publish(module("other", "1.0", requires=["lib<2"]), module("new", "1.0", requires=["lib>=2"]))
    flags = ["install", "new", "--python", install("other==1.0", "lib==1.5"), "--gpu", "rtx5090"]
    for result in (run(*flags), run(*flags, "--dry-run")):
        assert result.code == 1 and "other 1.0 requires lib<2" in result.err and "5090" not in result.err


def test_install_breaks_no_import_without_consent(index, install, run):
    drifted(index)
    index.publish(
        module("other", "1.0", "from lib import helper", ["lib"]), module("new", "1.0", requires=["lib>=2"])
    )
    python = install("other==1.0", "lib==1.5")
    result = run("install", "new", "--python", python, "--gpu", "rtx5090")
    assert "It would break other 1.0" in result.err and versions(python) == {"other": "1.0", "lib": "1.5"}


def test_install_works_in_a_new_activated_environment(index, variables, run, tmp_path):
    index.publish(module("lib", "1.0"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "new"], check=True)
    variables.update(VIRTUAL_ENV=str(tmp_path / "new"), PATH=f"{tmp_path}/new/bin:{os.environ['PATH']}")
    result = run("install", "lib", "--gpu", "h100")
    assert (result.code, versions(tmp_path / "new/bin/python")) == (0, {"lib": "1.0"}), result


def test_a_package_that_fails_only_after_another_was_imported_is_not_broken(index, install, run):
    pins = drifted(index)
    touchy = "import sys, lib\nassert not (hasattr(lib, 'helper') and 'early' in sys.modules)"
    publish_dated(index, 150, module("early", "1.0", "import lib"), module("touchy", "1.0", touchy))
    python = install(*pins, "early", "touchy")
    result = run(*FIX, "--", python, "-c", "import app.named")
    assert (result.code, versions(python)["lib"]) == (0, "1.1"), result
