"""`doctor install FOLDER` that is interrupted, started twice, out of disk, cut off, or given a huge project."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from doctor.projects.checkouts import code
from tests.support.checkouts import GPU, PYTHON, commit, publish_source, waiting_for
from tests.support.command import DOCTOR
from tests.support.real import listing
from tests.support.skews import versions
from tests.support.sshd import wait_until

fixes = pytest.mark.fixes
WHOLE = {"lib": "1.1", "slow": "1"}


@pytest.fixture
def building(dated, tmp_path):
    """An install that stays in a build until the file `go` is there."""
    publish_source(dated, "slow", tmp_path / "building", first=waiting_for(tmp_path / "go"))
    commit({"requirements.txt": "lib\nslow\n", "app.py": "import lib, slow\n"})
    with subprocess.Popen([DOCTOR, "install", ".", *GPU], stdout=subprocess.DEVNULL) as process:
        try:
            assert wait_until((tmp_path / "building").exists)
            yield process
        finally:
            (tmp_path / "go").touch()


@fixes
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interrupt_nothing_is_half_installed_and_it_can_be_run_again(
    building, run, tmp_path, number
):
    building.send_signal(number)
    building.wait()
    assert versions(PYTHON) == {} and not subprocess.check_output(["git", "status", "--short"])
    (tmp_path / "go").touch()
    result = run("install", ".", *GPU)
    assert (result.code, versions(PYTHON)) == (0, WHOLE), result


@fixes
def test_a_second_install_at_once_is_refused_and_the_first_ends_whole(building, run, tmp_path):
    second = run("install", ".", *GPU)
    assert second.code and "Another doctor" in second.err, second
    (tmp_path / "go").touch()
    assert (building.wait(), versions(PYTHON)) == (0, WHOLE)


@fixes
def test_an_index_that_goes_away_leaves_the_environment_as_it_was(dated, run):
    commit({"requirements.txt": "lib\n", "app.py": "import lib\n"})
    run("install", ".", *GPU)
    commit({"requirements.txt": "lib\nsympy\n"})
    before = listing(Path(".venv"))
    dated.close()
    result = run("install", ".", *GPU)
    assert result.code and "127.0.0.1" in result.err and "Unexpected" not in result.err, result
    assert listing(Path(".venv")) == before


@fixes
@pytest.mark.parametrize("room", ["0", "100k"])
def test_a_full_disk_is_named_and_the_install_works_once_there_is_room(dated, tmp_path, room):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("It takes the right to mount.")
    commit({"requirements.txt": "torch\n", "app.py": "print()\n"})
    script = f"""
    mkdir ../disk; mount -t tmpfs -o size=2m none ../disk; cp -a . ../disk/app; cd ../disk/app
    head -c {room} /dev/zero >../room; cat /dev/zero >../filler 2>&- || rm ../room
    "$@" 2>&1 || true
    mount -o remount,size=8g $PWD/..; git status --short; "$@" >/dev/null 2>&1 || true; ls .venv/lib/*/site-packages
    """
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", DOCTOR, "install", ".", *GPU[:2]]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert (
        re.search("No space|too full", said) and "Unexpected" not in said and "torch-2.8.0.dist-info" in said
    ), said


def test_each_of_5000_files_is_parsed_once(tmp_path, monkeypatch):
    os.mkdir(tmp_path / "pkg")
    for number in range(5000):
        (tmp_path / f"pkg/m{number}.py").write_text(f"import pkg.m{(number + 1) % 5000}\nimport numpy\n")
    for name in ("app", "main", "serve"):
        (tmp_path / f"{name}.py").write_text("import pkg.m0\n")
    parsed, parse = [], code.uses_in
    monkeypatch.setattr(code, "uses_in", lambda *given: parsed.append(given) or parse(*given))
    assert list(map(str, code.Code(tmp_path).entries[0].needs)) == ["numpy"]
    assert len(parsed) == 5003
