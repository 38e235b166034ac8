"""What real machines do and NVIDIA's documents describe, through the real probe, each beside a healthy twin."""

import os

import pytest

from doctor.diagnose.engine import diagnose
from doctor.model.errors import ExitCode
from doctor.model.snapshot.driver import Gpu
from doctor.remote.system import driver_files
from tests.support.command import doctor
from tests.support.driver import gpu, install_driver
from tests.support.host import KERNEL, assert_finds, assert_healthy
from tests.support.recorded import judge, recorded

FAILED_START = "NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x62:0x40:1860)"


@pytest.mark.parametrize(
    ("gpu_name", "driver_version", "errors"),
    [("h100", "570", ["ptx-too-new"]), ("h100", "580", []), ("a100", "570", [])],
)
def test_tritons_ptxas_is_compared_with_the_driver(host, driver, small, gpu_name, driver_version, errors):
    script = "#!/bin/sh\necho \"release {}, 'sm_80' 'sm_90a'\"\n"
    files = {
        "triton/__init__.py": "",
        "triton/knobs.py": "replace('-', '_')",
        "triton/backends/nvidia/compiler.py": "\ndef get_ptxas(arch):\n    return arch >= 90\n",
        "triton/backends/nvidia/bin/ptxas": script.format("12.9"),
        "triton/backends/nvidia/bin/ptxas-blackwell": script.format("13.4"),
    }
    for program in small.add("triton", "3.9.0", files).site.glob("triton/backends/nvidia/bin/*"):
        program.chmod(0o755)
    driver(gpu_name, version=f"{driver_version}.10.01")
    found = [finding for finding in host.findings() if finding.severity == "error"]
    assert [finding.cause for finding in found] == errors
    for finding in found:
        assert [offer.summary for offer in finding.fixes] == [
            "Give Triton a ptxas 12.8.",
            "Install NVIDIA driver 580.",
        ]


def test_the_torch_for_an_old_driver_has_a_triton_that_suits_it():
    def first_fix(name):
        return judge("torch-newest", name, "535").errors[0].fixes[0].summary

    assert "2.16.0" in first_fix("a100")
    assert "torch 2.14" in first_fix("h100")


def test_error_804_after_an_update_needs_only_a_reboot(host, driver):
    host.card("rtx5090").module("580.82.07")
    driver("rtx5090", folder="usr/lib/x86_64-linux-gnu", cuda_status=804, nvml_status=18)
    assert_finds(host, "driver-mismatch", "error", "different versions", "sudo reboot")
    driver("rtx5090", folder="usr/lib/x86_64-linux-gnu", cuda_status=804)
    assert_finds(host, "driver-mismatch", "error", "different versions", "sudo reboot")
    assert_finds(host.write(".dockerenv"), "compat-library", "error", "forward-compat", "cuda-compat package")
    driver("rtx5090")
    assert_healthy(host)


def test_a_card_that_nvml_does_not_list(host, driver):
    host.card("h100").card("h100").module()
    driver("h100", "h100")
    assert_healthy(host.logs(FAILED_START))
    driver("h100")
    assert_finds(host, "gpu-fault", "error", "0000:02:00.0", "nvidia-bug-report.sh")
    assert_finds(host.logs(), "gpu-fault", "warning", "0000:02:00.0")
    # The kernel refuses a job the GPUs that it was not given.
    (host.root / "dev/nvidia1").symlink_to("refused")
    assert_healthy(host)


def test_a_container_with_some_of_the_gpus_has_lost_none(host, driver):
    driver("h100")
    assert_healthy(host.card("h100").card("h100").module().write(".dockerenv"))


@pytest.mark.parametrize(
    ("settings", "summary"), [({"status": 999}, "does not answer"), ({"later_status": 15}, "fallen off")]
)
def test_a_gpu_that_is_lost_in_other_ways(host, driver, settings, summary):
    driver("h100", gpu("h100", **settings))
    assert_finds(host, "gpu-fault", "error", f"GPU 1 {'has ' * ('fallen' in summary)}{summary}")


def test_a_gpu_with_an_error_that_no_cause_knows_gets_no_tick(host, driver):
    driver("h100", gpu("h100", status=8))
    assert host.report().exit_code == ExitCode.NO_VERDICT


def test_a_pod_whose_driver_is_off_the_library_path(host, monkeypatch):
    host.card("h100").module().write("var/run/secrets/kubernetes.io/x")
    variables = install_driver(host.root / "usr/local/nvidia/lib64", "h100")
    assert_finds(host, "cuda-library-missing", "error", "in /usr/local/nvidia/lib64", "pod's spec")
    assert host.report().targets[0].context.gpus[0].name == "H100"
    monkeypatch.setenv("LD_LIBRARY_PATH", variables["LD_LIBRARY_PATH"])
    assert_healthy(host)


@pytest.mark.parametrize(("starts_in", "code"), [(4, ExitCode.OK), (30, ExitCode.NO_VERDICT)])
def test_a_slow_driver_may_take_most_of_the_timeout(host, driver, starts_in, code):
    driver("h100", starts_in=starts_in)
    assert host.report(seconds=7).exit_code == code


def test_the_switches_of_a_b200_are_no_pci_devices(host, driver):
    driver("b200", cuda_status=802)
    host.card("b200").module().with_nvidias_repository()
    command = (
        "sudo apt install 'nvidia-fabricmanager=580.95.05-*' nvlsm infiniband-diags\nsudo modprobe ib_umad"
    )
    assert_finds(host, "fabric-manager", "error", "not installed", command)
    assert_finds(host.with_fabric_manager("580.95.05"), "fabric-manager", "error", "is not running")
    driver("b200")
    assert_healthy(host)


def test_a_fabric_manager_that_an_image_carries_in_vain_is_no_fault(host, driver):
    driver("h100")
    assert_healthy(host.card("h100").module().with_fabric_manager("535.54.03"))


def test_what_is_newer_than_the_tables(host, driver, small):
    (small.site / "torch/version.py").write_text("__version__ = '3.0.0'\ncuda = '14.0'\n")
    assert doctor("--python", small, "--gpu", "h100", "--driver", "700").code == ExitCode.NO_VERDICT
    driver("h100", version="700.10.01")
    assert_healthy(host)
    driver("h100", version="620.70.06")
    (finding,) = host.findings()
    assert finding.fixes[-1].summary == "Install NVIDIA driver for CUDA 14.0."


def test_a_module_that_refuses_to_load_because_every_card_is_too_old(host, driver):
    driver(version="595.45.04", nvml_status=9, cuda_status=100)
    host.card("p40", None).built_for(KERNEL)
    assert_finds(host, "driver-missing", "error", "no longer supports", "nvidia-driver-580\n")
    driver(version="580.95.05", nvml_status=9, cuda_status=100)
    assert_finds(host, "driver-missing", "error", "is not loaded", "modprobe nvidia")


@pytest.mark.parametrize(
    "fault",
    [
        "119, Timeout",
        "143, Error",
        "149, NETIR",
        "158, Timeout",
        "154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)",
    ],
)
def test_an_xid_is_not_pushed_out_by_its_own_dump(host, driver, fault):
    driver("h100")
    dump = [f"NVRM: entry {number} of the RPC history" for number in range(200)]
    over = "NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"
    assert_healthy(host.card("h100").module().logs(over, *dump))
    assert_finds(
        host.logs(f"NVRM: Xid (PCI:0000:01:00): {fault}", *dump), "gpu-fault", "warning", "has logged"
    )


@pytest.mark.parametrize(
    ("group", "joins"), [("video", True), ("root", False), ("docker", False), (None, False)]
)
def test_nobody_is_added_to_a_group_with_other_rights(host, driver, group, joins):
    driver(nvml_status=4, cuda_status=100)
    snapshot = host.card("h100").module().snapshot()
    snapshot.machines[0].driver.device_group = group
    (finding,) = diagnose(snapshot).targets[0].findings
    assert ("usermod" in str(finding.fixes[0].instructions)) == joins


def test_the_group_that_may_open_a_device_is_read(tmp_path):
    device = tmp_path / "nvidiactl"
    device.touch()
    device.chmod(0o660)
    assert driver_files._group_with_access(str(device)) == device.group()
    device.chmod(0o666)
    assert driver_files._group_with_access(str(device)) is None


def test_on_wsl_only_the_package_that_is_there_is_purged(host, driver):
    host.write("proc/sys/kernel/osrelease", "6.6.87-microsoft-standard-WSL2").write(
        "usr/lib/wsl/lib/libcuda.so.1"
    )
    driver(cuda_status=100)
    snapshot = host.write("var/lib/dpkg/info/libcuda1:amd64.list").snapshot()
    # As when the loader's cache leads to it.
    for holder in (snapshot.machines[0], *snapshot.machines[0].environments):
        del holder.variables["LD_LIBRARY_PATH"]
    (finding,) = diagnose(snapshot).targets[0].findings
    assert finding.fixes[0].instructions[0] == "sudo apt purge libcuda1"


@pytest.mark.parametrize(
    ("linked", "has_link", "found"),
    [("cuda", False, True), ("cuda", True, False), ("libcuda.so.1", False, False)],
)
def test_a_triton_that_links_with_lcuda(host, driver, small, linked, has_link, found):
    files = {"triton/__init__.py": "", "triton/backends/nvidia/driver.py": f"libraries = ['{linked}']\n"}
    small.add("triton", "3.4.0", files)
    driver("h100")
    if not has_link:
        os.unlink(f"{os.environ['LD_LIBRARY_PATH']}/libcuda.so")
    assert ("toolkit-missing" in [finding.cause for finding in host.findings()]) == found


def test_a_whole_gpu_beside_one_in_mig_mode_can_be_named_by_its_number(host, driver, monkeypatch):
    driver(gpu("a100", mig_instances=1), "a100", cuda_count=1, **{"gpu100.uuid": "MIG-1234abcd"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert_healthy(host)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert_finds(host, "gpu-hidden", "error", "hides every GPU")


def test_where_nvml_gives_no_capability_cuda_does(host, driver):
    driver(gpu("a100", hides_capability=1))
    assert_healthy(host)
    assert host.report().targets[0].context.gpus[0].capability == 80


def test_a_hidden_gpu_on_windows_gets_powershells_command():
    snapshot = recorded("torch-2.6.0")
    (host,) = snapshot.machines
    host.platform.system, host.driver.nvml.gpus = "Windows", [Gpu(name="RTX 4090", capability=89)]
    host.environments[0].variables["CUDA_VISIBLE_DEVICES"] = "3"
    (finding,) = (each for each in judge(snapshot).findings if each.cause == "gpu-hidden")
    assert finding.fixes[0].instructions[0] == "Remove-Item Env:CUDA_VISIBLE_DEVICES"
