"""Snapshots of real environments: healthy as they are, and with one fact changed."""

import pytest

from doctor.model.snapshot.linking import LinkProblem, ShadowedLibrary
from tests.support.recorded import causes, judge, recorded

HEALTHY = ["jax", "tensorflow", "onnxruntime", "cupy", "bitsandbytes", "conda-pytorch", "vllm-0.35"]


def opened(name):
    snapshot = recorded(name)
    return snapshot, snapshot.machines[0].environments[0]


def fixes(finding):
    return [offer.id for offer in finding.fixes]


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("gpu", ["a100", "h100", "rtx4090"])
def test_a_healthy_environment_has_no_error(name, gpu):
    snapshot, environment = opened(name)
    assert environment.linking.loads
    diagnosis = judge(snapshot, gpu, "580")
    assert causes(diagnosis) == []
    assert diagnosis.status != "unknown"


def test_a_framework_alone_gets_the_driver_check():
    (finding,) = judge("onnxruntime", "a100", "535").errors
    assert (finding.cause, finding.subject) == ("driver-too-old", "onnxruntime-gpu")
    assert judge("jax", "a100", "535").status == "ok"
    assert causes(judge("jax", "a100", "470")) == ["driver-too-old"]


def test_jax_gets_back_the_library_that_its_extra_names():
    snapshot, environment = opened("jax")
    environment.loads_of("jax-cuda12-plugin")[0].problems = [LinkProblem("missing", "libcudnn.so.9", "jax")]
    (finding,) = judge(snapshot, "h100").errors
    assert finding.cause == "cuda-library-missing"
    assert finding.values["requirements"][0].startswith("nvidia-cudnn-cu12<10")


@pytest.mark.parametrize(("version", "expected"), [("12.1.105", ["cuda-library-shadowed"]), ("12.9.86", [])])
def test_a_copy_that_links_is_a_warning_only_when_it_is_older(version, expected):
    snapshot, environment = opened("bitsandbytes")
    name = "libnvJitLink.so.12"
    environment.loads_of("torch")[0].shadows = [
        ShadowedLibrary(
            name,
            f"/usr/local/cuda/lib64/{name}",
            "LD_LIBRARY_PATH",
            f"/own/{name}",
            "nvidia-nvjitlink-cu12",
            version,
        )
    ]
    assert causes(judge(snapshot, "h100"), "warning") == expected


def test_a_rocm_build_on_nvidia_and_the_reverse():
    snapshot, environment = opened("bitsandbytes")
    snapshot.machines[0].platform.amd_compute = True
    assert causes(judge(snapshot), "warning") == ["wrong-vendor-build"]
    snapshot.machines[0].platform.amd_compute = False
    environment.torch.cuda, environment.torch.hip = None, "6.4"
    (finding,) = judge(snapshot, "h100").errors
    assert (finding.cause, fixes(finding)) == ("wrong-vendor-build", ["torch-from-pypi"])


def test_an_old_torch_with_numpy_2():
    snapshot, environment = opened("torch-2.6.0")
    environment.torch.version = "2.2.2+cu121"
    (finding,) = judge(snapshot, "h100").errors
    assert (finding.cause, finding.values["requirements"]) == ("abi-mismatch", ["numpy<2"])


def test_an_unmet_pin_is_a_warning():
    snapshot, environment = opened("bitsandbytes")
    environment.package("triton").version = "3.5.0"
    (finding,) = judge(snapshot, "h100").findings
    assert (finding.severity, finding.summary) == (
        "warning",
        "torch 2.8.0 requires triton==3.4.0, but 3.5.0 is installed.",
    )


def test_triton_3_2_needs_setuptools():
    snapshot, environment = opened("torch-2.6.0")
    environment.packages.remove(environment.package("setuptools"))
    assert [f.subject for f in judge(snapshot, "h100").findings] == ["triton"]


@pytest.mark.parametrize(
    ("name", "version", "gpu", "driver", "advice"),
    [
        ("conda-pytorch", None, "a100", "470", "conda install"),
        ("torch-2.6.0", "2.6.0a0+ecf3bae40a.nv25.01", "rtx5090", None, "nvcr.io/nvidia/pytorch"),
        ("torch-2.6.0", None, "jetson orin", None, "JetPack"),
    ],
)
def test_a_torch_that_is_someone_elses_is_explained_and_not_replaced(name, version, gpu, driver, advice):
    snapshot, environment = opened(name)
    environment.torch.version = version or environment.torch.version
    finding = next(f for f in judge(snapshot, gpu, driver).errors if f.subject == "torch")
    assert {offer.safety for offer in finding.fixes} == {"manual"}
    assert advice in finding.fixes[-1].instructions[0]


def test_a_triton_that_no_ptxas_helps_comes_with_a_later_torch():
    finding = next(f for f in judge("torch-2.6.0", "rtx5090").errors if f.cause == "ptxas-too-old")
    assert fixes(finding) == ["torch-variant", "torch-from-pypi"]


@pytest.mark.parametrize(("name", "causes"), [("vllm-0.11.0", ["version-skew"]), ("vllm-0.35", [])])
def test_a_known_break_is_found_without_a_run(name, causes):
    snapshot, environment = opened(name)
    environment.package("transformers").version = "5.3.0"
    assert [finding.cause for finding in judge(snapshot, "h100").errors] == causes


def test_an_unmet_requirement_deep_among_the_dependencies_is_a_warning():
    snapshot, environment = opened("vllm-0.11.0")
    environment.package("huggingface-hub").version = "1.2.0"
    found = {(f.cause, f.severity, f.subject) for f in judge(snapshot, "h100").findings}
    assert ("package-conflict", "warning", "transformers") in found and not judge(snapshot, "h100").errors
