"""Copies on PYTHONPATH and in the user's site folder."""

import os
import shutil
import subprocess

import pytest

from doctor.model.snapshot.environment import Shadow
from tests.support.real import listing
from tests.support.recorded import causes, judge, recorded
from tests.support.small import SmallEnvironment
from tests.wheels.miniature import UP_TO_HOPPER, cudnn, torch, torchvision


@pytest.fixture
def other(tmp_path):
    return SmallEnvironment(tmp_path / "other")


@pytest.mark.fixes
def test_a_copy_that_breaks_a_gpu_package_is_the_root_error_and_blocks_the_fix(
    with_vision, other, judged, fix, index
):
    other.add(*cudnn()).add(*torch("2.6.0", "12.4", UP_TO_HOPPER))
    index.publish(torchvision("0.21.0", "2.6.0"))
    root, *others = judged(with_vision, PYTHONPATH=other.site).findings
    assert (root.cause, root.severity) == ("package-shadowed", "error")
    assert root.summary == "torch 2.6.0 from PYTHONPATH is imported instead of the environment's 2.7.1."
    assert root.fixes[0].instructions == ["unset PYTHONPATH"]
    assert {finding.caused_by for finding in others} == {"package-shadowed"}
    before = listing(with_vision), listing(other)
    for more in ([], ["--ignore", "package-shadowed"]):
        assert not any(
            e["run"] for e in fix(with_vision, "--yes", *more, gpu="h100", PYTHONPATH=other.site)["applied"]
        )
    assert (listing(with_vision), listing(other)) == before


def test_a_copy_that_breaks_nothing_is_a_warning(stack, other, judged):
    stack.add("tqdm", "4.0", {"tqdm/__init__.py": ""})
    other.add("tqdm", "3.0", {"tqdm/__init__.py": ""})
    (finding,) = judged(stack, PYTHONPATH=f"/srv/app:{other.site}").findings
    assert (finding.severity, finding.fixes[0].instructions) == ("warning", ["export PYTHONPATH=/srv/app"])


def test_a_source_folder_without_metadata_is_a_copy_too(stack, judged, tmp_path):
    stack.add("tqdm", "4.0", {"tqdm/__init__.py": ""})
    (tmp_path / "tqdm.py").touch()
    assert judged(stack, PYTHONPATH=tmp_path).findings[0].summary.startswith("A copy of tqdm from PYTHONPATH")


def test_what_is_not_imported_instead_is_no_finding(stack, other, judged):
    stack.add("tqdm", "4.0", {"tqdm/__init__.py": "", "tests/__init__.py": ""})
    # Its own package, a namespace folder, metadata alone, and a folder that a careless wheel also has.
    other.add("mine", "1", {"mine.py": "", "torch/notes.txt": "", "tests/__init__.py": ""}).add("tqdm", "3.0")
    assert causes(judged(stack, PYTHONPATH=other.site), "warning") == []
    assert judged(stack, PYTHONPATH=stack.site).findings == []


def test_a_torch_that_only_pythonpath_has_is_not_replaced(small, other, fix, index):
    other.add(*cudnn()).add(*torch("2.7.1", "12.6", UP_TO_HOPPER))
    details = [entry["detail"] for entry in fix(small, PYTHONPATH=other.site)["applied"]]
    assert any(f"Python imports torch from {other.site}" in detail for detail in details)


def test_a_copy_in_the_users_site_folder(stack, other, judged, tmp_path):
    config = stack.folder / "pyvenv.cfg"
    config.unlink()
    # Like conda's, this Python has no pyvenv.cfg, and so puts the user's site folder first.
    (stack.folder / "conda-meta").mkdir()
    real = os.path.realpath(stack.python)
    stack.python.unlink()
    shutil.copy(real, stack.python)
    library = subprocess.check_output(
        [real, "-c", "import os; print(os.path.dirname(os.__file__))"], text=True
    )
    for entry in os.scandir(library.strip()):
        if entry.name != "site-packages":
            (stack.site.parent / entry.name).symlink_to(entry.path)
    stack.add("tqdm", "4.0", {"tqdm/__init__.py": ""})
    other.add("tqdm", "3.0", {"tqdm/__init__.py": ""})
    (finding,) = judged(stack.python, PYTHONUSERBASE=other.folder).findings
    assert "from the user's site folder" in finding.summary
    assert finding.fixes[0].instructions == ["export PYTHONNOUSERSITE=1"]


@pytest.mark.parametrize(
    ("system", "folder", "path", "command"),
    [
        ("Linux", "/opt/ros/lib", "/opt/ros/lib/:/lib", "export PYTHONPATH=/lib"),
        ("Linux", "/srv/mysrc", "mysrc:src", "export PYTHONPATH=src"),
        ("Windows", "C:/old", r"C:\old;D:\app", r'$env:PYTHONPATH = "D:\app"'),
        ("Windows", "C:/old", r"C:\old", "Remove-Item Env:PYTHONPATH"),
        ("Windows", "C:/Users/me/site", "", '$env:PYTHONNOUSERSITE = "1"'),
    ],
)
def test_only_the_copys_folder_leaves_the_path(system, folder, path, command):
    snapshot = recorded("torch-2.6.0")
    environment = snapshot.machines[0].environments[0]
    environment.system, environment.variables["PYTHONPATH"] = system, path
    environment.shadows = [Shadow("tqdm", "4.0", folder, "3.0")]
    environment.outside_folders = {folder: "PYTHONPATH" if path else "user site"}
    (finding,) = (each for each in judge(snapshot).findings if each.cause == "package-shadowed")
    assert finding.fixes[0].instructions == [command]
