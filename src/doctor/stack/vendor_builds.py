"""Environments whose wheels are not doctor's to replace freely."""

from doctor.knowledge.cuda import numbers
from doctor.knowledge.gpus import is_tegra
from doctor.model.snapshot.environment import Environment, Package
from doctor.stack.context import CheckContext


def is_condas(package: Package, environment: Environment) -> bool:
    """Older conda packages name no installer."""
    return package.installer == "conda" or (environment.kind == "conda" and package.installer is None)


def vendor_of(context: CheckContext, environment: Environment) -> str | None:
    """Why torch has to come from someone other than PyPI and PyTorch's index, and how to get it."""
    package = environment.package("torch")
    version = environment.torch.version if environment.torch else ""
    # From Thor on, Jetsons run the ordinary aarch64 builds.
    jetsons = [gpu for gpu in context.gpus_to_suit if gpu.capability < 100 and is_tegra(gpu.capability)]
    if jetsons and numbers(context.driver_cuda(environment) or "") < (13, 2):
        return (
            f"The {jetsons[0].name} needs the torch that NVIDIA builds for its JetPack release: "
            "https://docs.nvidia.com/deeplearning/frameworks/install-pytorch-jetson-platform/"
        )
    local = (package.version if package else "").partition("+")[2] + version.partition("+")[2]
    if ".nv" in local or local.startswith("nv") or "NVIDIA_PYTORCH_VERSION" in environment.variables:
        return (
            f"torch {version} is NVIDIA's own build, and the libraries around it are compiled against it. "
            "Use the release of the nvcr.io/nvidia/pytorch image that supports this GPU and driver."
        )
    if package and is_condas(package, environment):
        return (
            "conda installed this torch, and would not know of wheels put over its files. Let conda choose: "
            "conda install -c conda-forge pytorch-gpu"
        )
    if package and package.editable:
        return "This torch is built from source. Build it again with TORCH_CUDA_ARCH_LIST set for this GPU."
    return None
