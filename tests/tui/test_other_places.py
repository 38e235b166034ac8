"""Hosts behind a real sshd, and containers in a real Docker Engine."""

import pytest

from tests.support.app import drive
from tests.support.command import doctor
from tests.support.docker import Engine
from tests.support.driver import gpu, install_driver
from tests.support.real import find_python
from tests.support.small import SmallEnvironment
from tests.support.sshd import Lab

pytestmark = pytest.mark.real
NAME = "TORCH_CUDA_ARCH_LIST"


@pytest.fixture
def lab(monkeypatch):
    with Lab() as lab:
        monkeypatch.setenv("PATH", lab.variables["PATH"])
        yield lab


def test_hosts_are_added_grouped_and_fixed(lab, small):
    environments = []
    for name, value in (("gpu1", "7.5"), ("gpu2", "7.5"), ("gpu3", "9.0")):
        host = lab.host(name, {NAME: value})
        environments.append(SmallEnvironment(host.home / ".venv").add_torch())

    async def script(ui):
        await ui.press("a", *"gpu[1-4]", "enter")
        await ui.sees("gpu4")
        await ui.settled()
        await ui.press("v")
        await ui.sees("2 arch-list gpu[1-2]")
        assert "1 unreachable gpu4" in ui.text
        await ui.press("j", "f")
        await ui.sees("Download")
        # These hosts are this machine, so a scan also finds whatever else runs on it. That is not ours to fix.
        assert f"Set {NAME}" in ui.text and "Install" not in ui.text.partition(" f Fix i Install")[0]
        await ui.press("y")
        await ui.sees("Press u to undo it")
        await ui.settled()
        await ui.press("r")
        await ui.settled()
        await ui.press("v")
        await ui.sees("4 healthy gpu[1-3],localhost")

    drive(script, "h100", pythons=[small.add_torch()])
    assert [environment.variable(NAME) for environment in environments] == ["7.5;9.0", "7.5;9.0", "None"]


def test_a_busy_host_is_fixed_and_undone_only_when_the_person_says_so(lab, stand_in):
    host = lab.host("box", {NAME: "7.5", **stand_in(gpu("h100", pid=1))})
    environment = SmallEnvironment(host.home / ".venv").add_torch()

    async def script(ui):
        await ui.press("f")
        await ui.sees("Fix anyway (b)")
        assert "is in use by" in ui.text and "--include-busy" not in ui.text
        await ui.press("y", "b")
        await ui.sees("Download")
        assert environment.variable(NAME) == "None"
        await ui.press("y")
        await ui.sees("Press u to undo it")
        await ui.settled()
        assert environment.variable(NAME) == "7.5;9.0"
        await ui.press("u")
        await ui.sees("box is busy")
        await ui.press("y")
        await ui.sees("Undid run 1")

    drive(script, hosts=["box"], pythons=[environment])
    assert environment.variable(NAME) == "None"


def test_an_undo_warns_of_a_busy_host_that_shares_the_environment(lab, small, tmp_path):
    lab.host("idle", {NAME: "7.5", **install_driver(tmp_path / "idle", "h100")})
    lab.host("busy", {NAME: "7.5", **install_driver(tmp_path / "busy", gpu("h100", pid=1))})
    doctor("--ssh", "idle", "--python", small.add_torch(), "--fix", "--only", "arch-list")
    assert small.variable(NAME) == "7.5;9.0"

    async def script(ui):
        ui.app.panes.go_to("idle")
        await ui.press("u")
        await ui.sees("busy shares this environment")
        await ui.sees("Undo anyway (y)")

    drive(script, hosts=["idle", "busy"], pythons=[small])


def test_a_host_that_hangs_holds_up_neither_the_others_nor_a_key(lab):
    lab.host("quick")
    lab.alias("stuck", lab.hanging_port())

    async def script(ui):
        await ui.sees("✓ quick")
        assert "? stuck" in ui.text
        assert "Scanning" in ui.lines[0]
        await ui.press("q")
        await ui.until(lambda: ui.app.return_value is not None, 5)

    drive(script, wait=False, hosts=["quick,stuck"])


def test_a_container_is_fixed_from_the_tree(tmp_path, monkeypatch):
    engine = Engine(tmp_path / "engine")
    try:
        environment = SmallEnvironment(tmp_path / "venv", find_python("3.12", "3.11")).add_torch()
        name = engine.run(engine.with_python("torch", environment.folder), flags=["--env", f"{NAME}=7.5"])
        for variable, value in engine.variables.items():
            monkeypatch.setenv(variable, value)

        async def script(ui):
            await ui.press("slash", *"arch-list", "enter")
            assert f"container {name}" in ui.text
            await ui.press("f")
            await ui.sees("Download")
            await ui.press("y")
            await ui.sees("Press u to undo it")

        drive(script, "h100", container=[name])
        assert engine("exec", name, "python", "-c", f"import os; print(os.environ[{NAME!r}])") == "7.5;9.0"
    finally:
        engine.close()
