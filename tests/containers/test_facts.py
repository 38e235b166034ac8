"""What is made of the engine's answers."""

from types import SimpleNamespace

import pytest

from doctor.model.snapshot.container import Engine
from doctor.model.snapshot.machine import Machine
from doctor.places.docker import layer
from doctor.places.docker.engine import engine_of
from doctor.places.docker.inspection import BASE_ID_LABEL, BASE_LABEL, of_image, service_of
from doctor.stack import gpu_grants


def request(driver="", capabilities=None, ids=None):
    return {
        "DeviceRequests": [{"Driver": driver, "Capabilities": capabilities, "DeviceIDs": ids, "Count": -1}]
    }


@pytest.mark.parametrize(
    ("settings", "visible", "grant"),
    [
        (request(capabilities=[["gpu"]]), "", "request"),
        (request("nvidia", [["compute"]]), "", "request"),
        (request("cdi", ids=["nvidia.com/gpu=all"]), "", "cdi"),
        (request("cdi", ids=["amd.com/gpu=all"]), "", None),
        ({"Runtime": "nvidia"}, "all", "runtime"),
        ({"Runtime": "nvidia"}, "void", None),
        ({"Runtime": "runc"}, "all", None),
        ({"Devices": [{"PathOnHost": "/dev/nvidia0"}]}, "", "devices"),
        ({"Devices": [{"PathOnHost": "/dev/dxg"}]}, "", "devices"),
        ({"Devices": [{"PathOnHost": "/dev/fuse"}]}, "", None),
    ],
)
def test_how_a_container_is_given_the_gpu(settings, visible, grant):
    document = {"HostConfig": settings, "Config": {}}
    assert gpu_grants.of_container(document, {"NVIDIA_VISIBLE_DEVICES": visible})[0] == grant


@pytest.mark.parametrize(
    ("service", "grant"),
    [
        ({"gpus": "all"}, "request"),
        ({"gpus": [{"count": 1}]}, "request"),
        ({"deploy": {"resources": {"reservations": {"devices": [{"driver": "nvidia"}]}}}}, "request"),
        ({"devices": [{"source": "nvidia.com/gpu=0"}]}, "cdi"),
        ({"devices": ["/dev/nvidia0:/dev/nvidia0"]}, "devices"),
        ({"runtime": "nvidia"}, "runtime"),
        ({"deploy": {"resources": {}}}, None),
    ],
)
def test_how_a_service_asks_for_the_gpu(service, grant):
    assert gpu_grants.of_service(service, {"NVIDIA_VISIBLE_DEVICES": "all"}, Engine())[0] == grant


@pytest.mark.parametrize(
    ("info", "marks", "gives_gpus"),
    [
        ({"Name": "box"}, ["on box"], False),
        ({"Name": "box"}, ["hook", "on box"], True),
        ({"Name": "server"}, ["on laptop"], True),
        ({"Name": "box", "OperatingSystem": "Docker Desktop"}, ["on box"], True),
    ],
)
def test_the_toolkit_is_missed_only_where_the_engines_files_are(info, marks, gives_gpus):
    assert engine_of("docker", info, marks).gives_gpus is gives_gpus


@pytest.mark.parametrize(
    ("folder", "seen"),
    [(r"D:\work\app", "/mnt/d/work/app"), (r"\\wsl.localhost\Ubuntu\home\me", "/home/me")],
)
def test_a_project_started_in_windows_is_found_from_wsl(folder, seen):
    labels = {
        "oneoff": "False",
        "project": "app",
        "service": "api",
        "project.working_dir": folder,
        "project.config_files": rf"{folder}\compose.yaml",
    }
    service = service_of({"Config": {"Labels": {f"com.docker.compose.{k}": v for k, v in labels.items()}}})
    assert (service.folder, service.files) == (seen, [f"{seen}/compose.yaml"])


def test_a_layer_is_copied_without_caches_mounts_and_the_hosts_driver():
    changes = {
        "/root": "C",
        "/root/.cache": "A",
        "/root/.cache/model.bin": "A",
        "/app": "C",
        "/app/__pycache__": "A",
        "/app/__pycache__/a.pyc": "A",
        "/data": "A",
        "/data/volume": "A",
        "/data/own": "A",
        "/usr/bin/nvidia-smi": "A",
        "/usr/lib/x86_64-linux-gnu/libcuda.so.580.95.05": "A",
    }
    own, _ = layer.parse(changes, ["/data/volume"])
    assert own.written == ["/data/own", "/root/.cache"] and not own.changes_software


@pytest.mark.parametrize(
    ("base", "is_rebuilt"), [({"Id": "old"}, False), ({"Id": "new"}, True), (None, False)]
)
def test_every_look_at_a_derived_image_tells_whether_its_base_was_rebuilt(base, is_rebuilt):
    client = SimpleNamespace(engine=Engine(), image={"app:1": base}.get)
    image = {"Id": "derived", "Config": {"Labels": {BASE_LABEL: "app:1", BASE_ID_LABEL: "old"}}}
    assert of_image(client, Machine("host", "host"), "app:1-doctor", image).facts.base_rebuilt is is_rebuilt
