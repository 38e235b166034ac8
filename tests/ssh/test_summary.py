"""The fleet report, on 64 copies of a host that was probed once."""

import copy
import re

import pytest

from doctor.api.busy import why_busy
from doctor.api.scanning import scan
from doctor.diagnose.engine import diagnose
from doctor.model.address import Address
from doctor.model.options import Selection
from doctor.model.snapshot import files
from doctor.model.snapshot.driver import GpuProcess
from doctor.model.snapshot.machine import Machine, Snapshot
from doctor.report.fleet import fleet_json, fleet_markdown, fleet_text, headline
from doctor.report.fleet_summary import Difference, summarize
from doctor.report.style import Style
from doctor.stack.context import Assumptions
from tests.support.app import drive
from tests.support.driver import GIB, install_driver
from tests.support.small import SmallEnvironment


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", install_driver(folder / "driver", "h100", "h100")["LD_LIBRARY_PATH"])
        return scan(Selection([str(SmallEnvironment(folder / "env").add_torch())])).machines[0]


@pytest.fixture
def fleet(healthy):
    machines = {f"gpu{number:02}": copy.deepcopy(healthy) for number in range(1, 65)}
    for name, machine in machines.items():
        machine.id, machine.name, machine.address = name, name, Address().inside("ssh", name)
    return machines


def judged(fleet, **assumed):
    return diagnose(Snapshot(list(fleet.values())), Assumptions(**assumed))


def test_the_app_groups_the_hosts_and_offers_a_groups_fix(fleet, tmp_path):
    mismatch(fleet["gpu02"])
    files.save(Snapshot([fleet["gpu01"], fleet["gpu02"]]), str(tmp_path / "fleet.json"))

    async def script(ui):
        await ui.press("v")
        await ui.sees("1 driver-mismatch gpu02")
        await ui.press("f")
        await ui.sees("Do this by hand")

    drive(script, snapshots=[tmp_path / "fleet.json"])


def mismatch(machine):
    machine.driver.module_version = "570.86.15"
    machine.driver.nvml.status, machine.driver.libcuda.status = 18, 803
    machine.driver.nvml.gpus, machine.driver.libcuda.gpus = [], []


def lose(fleet, name):
    fleet[name] = Machine(
        name, name, address=Address().inside("ssh", name), unreachable=f"{name} did not answer."
    )


def test_hosts_are_grouped_by_finding(fleet):
    mismatch(fleet["gpu07"])
    mismatch(fleet["gpu19"])
    lose(fleet, "gpu33")
    report = judged(fleet)
    assert headline(summarize(report)) == "61 healthy; gpu[07,19]: driver-mismatch; gpu33: unreachable"
    text = fleet_text(report, Style())
    assert text.count("error: driver-mismatch on gpu[07,19]") == 1
    assert len(text.splitlines()) < 40
    assert fleet_json(report)["fleet"]["groups"][0] == {
        "label": "driver-mismatch",
        "status": "error",
        "hosts": ["gpu07", "gpu19"],
    }


def test_differences_from_the_majority(fleet):
    assert summarize(judged(fleet)).differences == []
    where = fleet["gpu01"].environments[0].name
    mismatch(fleet["gpu02"])
    del fleet["gpu03"].driver.nvml.gpus[1]
    fleet["gpu04"].environments[0].package("torch").version = "2.7.1"
    lose(fleet, "gpu05")
    assert summarize(judged(fleet)).differences == [
        Difference("driver", "", ["gpu02"], "570.86.15", "580.95.05", 62),
        # Neither a host that was not seen nor GPUs that could not be counted are compared.
        Difference("GPUs", "", ["gpu03"], "1 x H100", "2 x H100", 61),
        Difference("torch", where, ["gpu04"], "2.7.1", "2.8.0", 62),
    ]


def test_a_tie_has_no_majority(fleet):
    fleet["gpu01"].environments[0].package("torch").version = "2.7.1"
    differences = summarize(judged({name: fleet[name] for name in ("gpu01", "gpu02")})).differences
    assert [(d.value, d.usual) for d in differences] == [("2.7.1", None), ("2.8.0", None)]


def test_the_suggested_fix_names_all_hosts_that_need_it(fleet):
    for name in ("gpu01", "gpu02"):
        fleet[name].environments[0].variables["TORCH_CUDA_ARCH_LIST"] = "7.5"
    assert "doctor --ssh 'gpu[01-02]' --python" in fleet_text(judged(fleet), Style())
    ignored = fleet_text(judged(fleet, ignored={"arch-list": "Nothing is compiled."}), Style())
    assert "64 healthy" in ignored
    assert ignored.count("Nothing is compiled.") == 1


def test_a_hosts_words_stay_text_and_markdown_names_no_host(fleet):
    for name in ("gpu07", "gpu08"):
        lose(fleet, name)
        fleet[name].unreachable += "\x1b]0;title\x07\x1b[2J"
    text = fleet_text(judged(fleet), Style())
    assert "gpu[07-08]: HOST did not answer." in text
    assert "\x1b" not in text
    fleet["gpu07"].unreachable = "ssh could not connect: connect to host gpu7.corp port 22: No route to host."
    assert not re.search(r"gpu\[?\d", fleet_markdown(judged(fleet)))


def test_homes_with_different_names_are_one_place(fleet):
    for name, machine in fleet.items():
        machine.home, machine.environments[0].name = f"/home/{name}", f"/home/{name}/venv"
        machine.environments[0].variables["TORCH_CUDA_ARCH_LIST"] = "7.5"
    fleet["gpu04"].environments[0].package("torch").version = "2.7.1"
    text = fleet_text(judged(fleet), Style())
    assert "gpu04  torch in ~/venv: 2.7.1, where 63 hosts have 2.8.0" in text
    assert "doctor --ssh 'gpu[01-64]' --python '~/venv' --fix" in text


def test_what_counts_as_busy(fleet):
    def busy():
        return why_busy(judged({"gpu01": fleet["gpu01"]}))

    second = fleet["gpu01"].driver.gpus[1]
    assert busy() is None
    second.memory_free = 20 * GIB
    assert "60.0 GiB" in busy()
    second.memory_total, second.processes = None, [GpuProcess(7, name="vllm")]
    assert "vllm 7" in busy()
