import compileall
import gc
import os
import shutil
import signal
import sys
import tempfile

import pytest
from hypothesis import settings

from doctor.knowledge import table
from doctor.remote.system.variables import matters
from tests.support import command
from tests.support.command import CLOSED_PORT
from tests.support.docker import NO_CONTAINERS
from tests.support.driver import install_driver
from tests.support.real import copy_environment, real_environment
from tests.support.recorded import record
from tests.support.small import SmallEnvironment

pytest_plugins = ["tests.support.wheel_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Otherwise each worker would rewrite the assertions of every test file, in every run.
    sys.dont_write_bytecode = False
    # The collector would walk all that the tests have imported, again and again.
    gc.set_threshold(50_000)
    if not hasattr(config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE, each command that a test starts would compile doctor anew.
        compileall.compile_dir(config.rootpath / "src", quiet=1)
    # Under nohup or in the background these are ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Whatever the developer's shell has set must not decide a test.
    for name in list(os.environ):
        if matters(name) and name not in ("PATH", "LD_LIBRARY_PATH"):
            del os.environ[name]
    os.environ.update({f"DOCTOR_{name}_INDEX": CLOSED_PORT for name in ("TORCH", "VLLM", "SGLANG")})
    os.environ.update({row["variable"]: CLOSED_PORT for row in table("building")["prebuilt"]})
    os.environ.pop("DOCTOR_WHEEL_INDEX", None)
    os.environ.update(DOCTOR_DEBUG="1", DOCTOR_CONFIG=os.devnull)
    # Nor must a bare `doctor --fix` find the developer's containers. The `engine` fixture brings Docker back.
    os.environ["PATH"] = f"{NO_CONTAINERS}:{os.environ['PATH']}"


def pytest_collection_finish():
    gc.freeze()


def pytest_xdist_auto_num_workers(config):
    # A scan that names no place finds the environments of running processes, so some real tests must run alone.
    if "not real" not in config.option.markexpr:
        return 0
    # One more than the cores, because many tests wait.
    return (os.cpu_count() or 1) + 1


@pytest.fixture(scope="session")
def states(tmp_path_factory):
    """A folder of their own, because pytest lists its whole base folder to number each new one."""
    return tmp_path_factory.mktemp("states")


@pytest.fixture(autouse=True)
def own_state(states, monkeypatch):
    """What one test remembers must reach neither another nor the developer's own state."""
    for name in ("XDG_STATE_HOME", "DOCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, tempfile.mkdtemp(dir=states))


@pytest.fixture(autouse=True)
def forks_unless_real(request, monkeypatch):
    monkeypatch.setattr(command, "may_fork", not any(map(request.node.get_closest_marker, ("real", "slow"))))


@pytest.fixture
def small(tmp_path):
    """An empty SmallEnvironment."""
    return SmallEnvironment(tmp_path / "env")


@pytest.fixture(scope="session")
def empty_environment(tmp_path_factory):
    """A snapshot of one, for `--from` where a test is not about the scan."""
    folder = tmp_path_factory.mktemp("empty")
    record(SmallEnvironment(folder / "env").folder, folder / "snapshot.json.gz")
    return folder / "snapshot.json.gz"


@pytest.fixture
def stand_in(tmp_path):
    """`stand_in("h100", version="535.183.01")` gives the variables that load such a driver."""
    return lambda *gpus, **settings: install_driver(tmp_path / "driver", *gpus, **settings)


@pytest.fixture
def real_copy(tmp_path):
    """`real_copy("vllm-0.11.0")` gives a copy of a real environment that the test may change."""
    copies = []

    def copy(name, *requirements):
        copies.append(copy_environment(real_environment(name, *requirements), tmp_path / name))
        return copies[-1]

    yield copy
    for folder in copies:
        shutil.rmtree(folder, ignore_errors=True)
