"""`doctor diff`, and what a passing run remembers."""

import json
import os
import shutil

import pytest

from doctor.diagnose.comparing import compare
from doctor.model.snapshot.environment import Package
from doctor.stack.requirements import Installed
from tests.support.command import doctor
from tests.support.real import copy_environment, listing, run_uv
from tests.support.recorded import judge, path_of, recorded
from tests.wheels.miniature import library


def differences(*arguments, **options):
    result = doctor("diff", *arguments, "--json", **options)
    assert result.code == bool(result.json["differences"]), result
    return [(each["name"], each["matters"]) for each in result.json["differences"]]


def upgrade(small, name, version, requires=()):
    for old in small.site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    small.add(name, version, requires=requires)


@pytest.fixture
def app(stack):
    stack.add("vllm", "0.1", {"vllm/__init__.py": ""}, ["torch", "words"])
    return stack.add("words", "1", requires=["alpha"]).add("alpha", "1").add("aside", "1")


def test_what_was_upgraded_comes_before_what_came_with_it(app, tmp_path):
    copy = copy_environment(app.folder, tmp_path / "copy")
    assert differences(app, copy) == []
    for name in ("alpha", "aside", "words"):
        upgrade(app, name, "2", ["alpha"] * (name == "words"))
    assert differences(copy, app) == [("words", True), ("alpha", True), ("aside", False)]
    text = doctor("diff", copy, app).out
    assert text.startswith("words 1 -> 2\n    vllm requires it.") and "aside" not in text
    assert "aside 1 -> 2" in doctor("diff", copy, app, "--all").out


def test_the_work_grows_only_as_the_packages_do(monkeypatch):
    def side(count, version):
        snapshot = recorded("torch-2.6.0")
        snapshot.machines[0].environments[0].packages += [
            Package(f"p{number}", version, requires=[f"p{number + 1}"]) for number in range(count)
        ]
        return judge(snapshot, "h100")

    def look_ups(count):
        sides, asked, needs = (side(count, "1"), side(count, "2")), [], Installed.needs
        with monkeypatch.context() as patch:
            patch.setattr(Installed, "needs", lambda *arguments: asked.append(1) or needs(*arguments))
            assert len(compare(*sides)) == count
        return len(asked)

    assert look_ups(400) <= 4 * look_ups(100)


def test_the_driver_the_libraries_and_the_variables(stack, stand_in, tmp_path):
    doctor(
        "snapshot",
        "--python",
        stack,
        "-o",
        tmp_path / "a.json",
        variables=stand_in("h100", version="570.10.01"),
    )
    variables = stand_in("a100") | {"NCCL_DEBUG": "INFO", "NCCL_AUTH_TOKEN": "hunter2hunter2"}
    (tmp_path / "driver/libcudnn.so.9").write_bytes(library("libcudnn.so.9", "int cudnnCreate() {}"))
    names = [name for name, _ in differences(tmp_path / "a.json", variables=variables)]
    assert names == ["GPUs", "driver", "libcuda.so.1", "libcudnn.so.9", "NCCL_DEBUG"]


def test_a_snapshot_of_an_earlier_release_is_compared(stack):
    assert differences(path_of("vllm-0.10.1.1"), path_of("vllm-0.11.0"))[0] == ("vllm", True)
    assert not any(name.startswith("libstdc") for name, _ in differences(path_of("torch-2.6.0"), stack))


@pytest.mark.parametrize(
    ("name", "said"), [("later.json", "needs a newer doctor"), ("gone.json", "does not exist")]
)
def test_what_cannot_be_compared_gets_one_line(small, tmp_path, name, said):
    (tmp_path / "later.json").write_text(json.dumps({"format": 2, "machines": []}))
    result = doctor("diff", tmp_path / name, small)
    assert (result.code, result.err.count("\n")) == (2, 1) and said in result.err


def test_an_unreadable_environment_matters_only_when_it_is_the_one_compared(small, tmp_path):
    snapshot, broken = tmp_path / "a.json", copy_environment(small.folder, tmp_path / "broken")
    (broken / "bin/python").unlink()
    (broken / "bin/python").write_text("#!/bin/sh\nexit 1\n")
    (broken / "bin/python").chmod(0o755)
    doctor("snapshot", "--python", small, "--python", broken, "-o", snapshot)
    assert differences(snapshot, small) == []
    result = doctor("diff", snapshot, broken)
    assert result.code == 2 and "Cannot compare" in result.err


@pytest.mark.parametrize("how", ["smoke", "run"])
@pytest.mark.fixes
def test_a_passing_run_is_remembered_outside_the_environment(small, how):
    small.add("triton", "2.0", {"triton/__init__.py": "__version__ = '2.0'"}).add("words", "1")
    command = ["run", "--", small.python, "-B", "-c", "import triton"]
    before, active = listing(small), {"VIRTUAL_ENV": small}
    assert "has not seen" in doctor("diff", variables=active).err
    assert doctor(*(["smoke"] if how == "smoke" else command), variables=active).code == 0
    assert listing(small) == before and differences(variables=active) == []
    upgrade(small, "words", "2")
    (small.site / "triton/__init__.py").write_text("raise RuntimeError")
    for words in (["smoke"], command) if how == "run" else (["smoke"],):
        result = doctor(*words, variables=active)
        assert result.code == 1 and "Changed since: words 1 -> 2. See: doctor diff" in result.out + result.err
    assert differences(variables=active) == differences(small, variables=active) == [("words", False)]


def test_what_worked_is_remembered_for_each_command(small):
    small.add("words", "1", {"words/__init__.py": ""})
    run, active = ["run", "--", small.python, "-B"], {"VIRTUAL_ENV": small}
    assert doctor(*run, "-c", "import words").code == 0
    upgrade(small, "words", "2")
    (small.site / "words/__init__.py").write_text("raise ValueError")
    os.utime(small.site, (0, 0))
    assert doctor(*run, "-V").code == 0
    assert "worked on" not in doctor(*run, "-c", "raise KeyError").err
    assert "The command worked on" in doctor(*run, "-c", "import words").err
    assert doctor(*run, "-V", "-V").code == 0
    assert ("words", False) in differences(small, variables=active)
    (small.site / "words/__init__.py").write_text("")
    assert doctor(*run, "-c", "import words").code == 0
    assert ("words", False) not in differences(small, variables=active)


def test_a_state_folder_that_cannot_be_written_fails_nothing(small):
    result = doctor("run", "--", small.python, "-c", "", variables={"XDG_STATE_HOME": os.devnull})
    assert (result.code, result.err) == (0, "")


@pytest.mark.real
def test_in_a_real_vllm_environment(real_copy, tmp_path):
    folder = real_copy("vllm-0.11.0")
    copy = copy_environment(folder, tmp_path / "copy")
    assert differences(folder, copy) == []
    run_uv("pip", "install", "--python", copy, "transformers>=5")
    found = differences(folder, copy)
    shutil.rmtree(copy)
    assert found[0] == ("transformers", True) and len(found) > 1
