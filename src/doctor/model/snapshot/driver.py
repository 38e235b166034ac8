"""Facts about the NVIDIA driver and the GPUs."""

from dataclasses import field

from doctor.model.structs import Struct

# NVIDIA's PCI device ids rise with its generations.
_FIRST_MAXWELL, _FIRST_TURING, _FIRST_BLACKWELL = 0x1340, 0x1E00, 0x2900


class GpuProcess(Struct):
    pid: int
    memory: int | None = None
    name: str = ""
    stopped: bool = False
    # Its parent is process 1.
    orphaned: bool = False


class Gpu(Struct):
    name: str
    # 121 is compute capability 12.1.
    capability: int | None = None
    uuid: str | None = None
    bus_id: str | None = None
    # None where the GPU shares the CPU's memory.
    memory_total: int | None = None
    memory_free: int | None = None
    # NVML's error number when it would not open the GPU, or has lost it.
    error: int | None = None
    processes: list[GpuProcess] | None = None
    prohibited: bool = False
    # Only one process at a time may use it.
    exclusive: bool = False
    # Their ids; None when MIG is off.
    mig_instances: list[str] | None = None
    # Since the driver was loaded.
    uncorrected_errors: int | None = None
    remap_pending: bool = False
    remap_failed: bool = False
    # How many GPUs it offers to reach directly over PCIe.
    pcie_peers: int = 0


class DriverLibrary(Struct):
    """What libnvidia-ml or libcuda answered."""

    # 0 for success, the library's own error number, or None when it did not load or answer.
    status: int | None = None
    message: str = ""
    absent: bool = False
    # The file that really loaded.
    path: str | None = None
    version: str | None = None
    # The newest CUDA release that it implements.
    cuda: str | None = None
    gpus: list[Gpu] = field(default_factory=list)

    @property
    def works(self) -> bool:
        return self.status == 0


class PciDevice(Struct):
    address: str
    device_id: str
    # The kernel driver that holds it.
    bound_to: str | None = None
    # The type of its IOMMU group: DMA and DMA-FQ translate addresses, identity does not.
    iommu: str | None = None
    answers: bool = True

    @property
    def number(self) -> int:
        try:
            return int(self.device_id, 16)
        except ValueError:
            return 0

    @property
    def before_turing(self) -> bool:
        return self.number < _FIRST_TURING

    @property
    def needs_open_module(self) -> bool:
        return self.number >= _FIRST_BLACKWELL


class UnloadedModule(Struct):
    """What bears on why the kernel module is not loaded."""

    # For the running kernel.
    module_file: str | None = None
    built_for: list[str] = field(default_factory=list)
    dkms: bool = False
    has_headers: bool = False
    secure_boot: bool = False
    blacklisted_in: str | None = None


class FabricManager(Struct):
    running: bool = False
    installed: bool = False
    version: str | None = None
    # Whether the machine has NVSwitches. Cloud images carry the manager in any case.
    is_needed: bool = True
    # Whether they are behind a ConnectX bridge, as on an HGX B200, where the manager needs NVLSM too.
    is_bridged: bool = False


class Installation(Struct):
    # runfile, vgpu or gpu-operator; None for packages, or where there is no driver.
    installer: str | None = None
    # Whether NVIDIA's CUDA repository is set up.
    has_repository: bool = False
    # The Debian packages that hold a libcuda.
    libcuda_packages: list[str] = field(default_factory=list)


class Driver(Struct):
    nvml: DriverLibrary = field(default_factory=DriverLibrary)
    libcuda: DriverLibrary = field(default_factory=DriverLibrary)
    module_version: str | None = None
    module_is_open: bool | None = None
    pci_gpus: list[PciDevice] = field(default_factory=list)
    # Whether Windows shares its driver's libcuda with this WSL system.
    wsl_library: bool = False
    # NVIDIA's lines in the kernel's log; None where it could not be read.
    kernel_messages: list[str] | None = None
    forbidden_devices: list[str] = field(default_factory=list)
    # The group whose members may open them.
    device_group: str | None = None
    # How many GPUs this user may not open, as in a job that was given only some.
    forbidden_gpus: int = 0
    # Where the driver's libraries are, when the loader does not find them.
    unsearched_folder: str | None = None
    installation: Installation | None = None
    unloaded: UnloadedModule | None = None
    # Only on a machine with NVSwitches, or with the manager installed.
    fabric: FabricManager | None = None

    @property
    def cards(self) -> list[PciDevice]:
        """The cards meant for CUDA here: not those passed on to a virtual machine, or too old for it."""
        return [c for c in self.pci_gpus if c.bound_to != "vfio-pci" and c.number >= _FIRST_MAXWELL]

    def logged(self, words: str) -> str | None:
        """The last line in the kernel's log with these words."""
        return next((line for line in reversed(self.kernel_messages or ()) if words in line), None)

    @property
    def version(self) -> str | None:
        return self.module_version or self.nvml.version or self.libcuda.version

    @property
    def gpus(self) -> list[Gpu]:
        return self.nvml.gpus or self.libcuda.gpus
