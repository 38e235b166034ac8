"""`run --fix` when it is interrupted, started twice, out of space, or without its index."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.release.test_breaking import in_own_mounts
from tests.support.command import DOCTOR
from tests.support.killing import is_alive, kill
from tests.support.real import listing
from tests.support.skews import drifted, versions
from tests.support.sshd import wait_until

pytestmark = pytest.mark.fixes

CODE = "import app.named"
# The moments at which the person's check waits: in a try, and once the fix is in place but not proved.
MOMENTS = {"try": '[ -n "$PYTHONPATH" ]', "applied": '[ -z "$PYTHONPATH" ]'}


@pytest.fixture
def python(index, install):
    return install(*drifted(index))


@pytest.fixture
def paused(python, variables, tmp_path):
    """Starts a fix that waits at a moment, until the file `waiting` is removed."""

    @contextmanager
    def start(moment):
        waiting, done = tmp_path / "waiting", tmp_path / "done"
        wait = f"touch {waiting} {done}; while [ -e {waiting} ]; do sleep 0.1; done"
        check = f"python -c '{CODE}' && if {MOMENTS[moment]} && [ ! -e {done} ]; then {wait}; fi"
        process = psutil.Popen(
            [DOCTOR, "run", "--fix", "--smoke-command", check, "--", python, "-c", CODE],
            env={name: value for name, value in variables.items() if value},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            assert wait_until(waiting.exists, 120)
            yield process, waiting
        finally:
            if is_alive(process):
                kill([process, *process.children(recursive=True)])

    return start


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_it_leaves_the_environment_as_it_was(python, paused, tmp_path, moment, number):
    before = listing(python.parents[1])
    with paused(moment) as (process, _):
        family = process.children(recursive=True)
        # A terminal signals the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        said = process.communicate()[1]
    assert wait_until(lambda: not any(map(is_alive, family)), 30)
    assert (listing(python.parents[1]), list((tmp_path / "tmp").iterdir())) == (before, [])
    assert number == signal.SIGKILL or said.splitlines()[-1].startswith("doctor: Interrupted."), said


def test_of_two_runs_at_once_the_slower_does_not_undo_the_faster(python, paused, variables):
    with paused("try") as (slower, waiting):
        command = [DOCTOR, "run", "--fix", "--", python, "-c", CODE]
        faster = subprocess.run(command, env={k: v for k, v in variables.items() if v}, capture_output=True)
        cured = listing(python.parents[1])
        waiting.unlink()
        said = slower.communicate()[1]
    assert (faster.returncode, listing(python.parents[1])) == (0, cured), said
    assert "has changed since it was scanned" in said and said.count("\nTry ") == 1, said


def test_an_index_that_goes_away_is_named_and_nothing_changes(python, paused, index):
    before = listing(python.parents[1])
    with paused("try") as (process, waiting):
        index.close()
        # With what the try has left in uv's cache, the fix would not need the index.
        shutil.rmtree(index.variables["UV_CACHE_DIR"])
        waiting.unlink()
        said = process.communicate()[1]
    assert (process.returncode, listing(python.parents[1])) == (1, before), said
    assert "The download failed" in said and f"{index.url}/simple/lib/" in said and "cause:" not in said


@pytest.mark.parametrize("full", ["tmp", "env"])
def test_a_full_disk_is_named_and_nothing_changes(python, variables, tmp_path, monkeypatch, full):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    script = """
    cp -a $0 $0-before; mount -t tmpfs -o size=2m none $0; cp -a $0-before/. $0
    cat /dev/zero >$0/filler 2>&- || true
    "$@" 2>&1 || echo "exit $?"
    rm $0/filler; diff -r --no-dereference $0-before $0
    """
    completed = in_own_mounts(script, tmp_path / full, DOCTOR, "run", "--fix", "--", python, "-c", CODE)
    said = completed.stdout
    assert (completed.returncode, versions(python)["lib"]) == (0, "2.11"), completed
    assert "exit 1" in said and re.search("disk is (too )?full", said) and said.count("\nTry ") <= 1, said
