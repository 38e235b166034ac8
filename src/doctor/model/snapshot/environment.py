"""Facts about one Python environment, or one program that is not Python."""

from dataclasses import field

from doctor.model.findings import Unknown
from doctor.model.snapshot.applications import Applications
from doctor.model.snapshot.driver import DriverLibrary
from doctor.model.snapshot.linking import Linking, Load
from doctor.model.snapshot.project import Project, Reverted
from doctor.model.snapshot.resources import Cache
from doctor.model.structs import Struct


class Library(Struct):
    # Relative to its package's location, where it lies under it.
    path: str
    machine: str | None = None
    # How many compiled files it holds for each set of targets: {"sm_80 sm_90 compute_90": 12}.
    kernels: dict[str, int] = field(default_factory=dict)
    # The newest version of the PTX language in it.
    ptx: str | None = None
    error: str | None = None
    # Whether its package loads it at the start, and not for one feature.
    is_main: bool = False


class Package(Struct):
    name: str
    version: str
    # The folder on sys.path that holds it, and its metadata folder in there.
    location: str = ""
    record: str = ""
    installer: str | None = None
    editable: bool = False
    # The git address, file or folder that it was installed from. None for an index.
    origin: str | None = None
    # Whether its wheel has the platform tag that a plain build gives, and that PyPI refuses.
    is_built_here: bool = False
    # For such a package without GPU code: a file that shows that its source has some.
    cuda_source: str | None = None
    requires: list[str] = field(default_factory=list)
    # Only those that hold GPU code or could not be read.
    libraries: list[Library] = field(default_factory=list)
    # How its files reach a GPU: cuda, other (Vulkan, ROCm), driver (they only name it) or none.
    gpu_interface: str | None = None
    # The packages that it cannot be imported without. Only those on the way to a GPU package are looked for.
    imports: list[str] = field(default_factory=list)
    # Whether the person named it to pip, or a script of theirs imports it. Only looked for where `imports` is.
    is_asked_for: bool = False
    # Whether a running process has loaded it.
    is_running: bool = False
    # Some of the files that it installed and that are no longer there.
    gone: list[str] = field(default_factory=list)
    # One of its modules that was built for NumPy 1 alone. Only looked for beside NumPy 2.
    numpy_1_module: str | None = None

    def __str__(self) -> str:
        """A program has no version."""
        return f"{self.name} {self.version}".strip()


class Torch(Struct):
    version: str
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None
    # The AMD targets that its own rocBLAS has kernels for.
    amd_targets: list[str] = field(default_factory=list)
    # What it accepts in TORCH_CUDA_ARCH_LIST.
    arches: list[str] = field(default_factory=list)
    named_arches: dict[str, str] = field(default_factory=dict)


class Assembler(Struct):
    """The ptxas that Triton uses for GPUs from `first_gpu` on."""

    variable: str
    first_gpu: int = 0
    path: str | None = None
    from_variable: bool = False
    release: str | None = None
    # Empty when it could not be run here.
    targets: list[str] = field(default_factory=list)
    error: str | None = None


class Triton(Struct):
    package: str
    assemblers: list[Assembler] = field(default_factory=list)
    # The newest ptxas release that this Triton works with; None when it sets no limit.
    newest_ptxas: str | None = None
    # The driver's libcuda.so.1, where this Triton links with -lcuda and there is no libcuda.so.
    unlinkable_libcuda: str | None = None

    def ptxas_for(self, capability: int) -> Assembler | None:
        usable = [assembler for assembler in self.assemblers if assembler.first_gpu <= capability]
        return max(usable, key=lambda assembler: assembler.first_gpu, default=None)


class Toolkit(Struct):
    home: str
    # CUDA_HOME, CUDA_PATH, PATH, default, environment or other.
    found_by: list[str] = field(default_factory=list)
    nvcc: str | None = None
    release: str | None = None
    has_headers: bool = False
    # Whether it has a bin folder. Only looked for on Windows, where the DLLs are in it.
    has_programs: bool = False
    # Whether it has the libcudart.so that `-lcudart` needs, which NVIDIA's wheels lack.
    links_runtime: bool = False
    newest_gcc: int | None = None
    # Whether its nvcc takes a gcc of its own, and not the one on PATH.
    has_compiler: bool = False


class Compiler(Struct):
    # How it is asked for: CC, CXX, gcc, g++, c++ or clang; on Windows also cl or tcc.
    name: str
    path: str
    version: str | None = None


class Shadow(Struct):
    """A package of the environment, of which Python imports a copy in `folder`."""

    package: str
    own_version: str
    folder: str
    # None for a copy without metadata, such as a source folder.
    version: str | None = None


class Environment(Struct):
    name: str
    python: str
    python_version: str = ""
    # venv, conda or system; or program, which has no Python and is its own one package.
    kind: str = ""
    machine: str = ""
    # Linux or Windows.
    system: str = "Linux"
    # This, and every path inside it, has forward slashes on Windows too.
    prefix: str = ""
    # Whether the person has activated it.
    active: bool = False
    # Where a fix puts packages and start-up hooks, and the .doctor folder that journals it.
    site: str = ""
    state_folder: str = ""
    # Equal on machines that see the same files. Empty where it is not known.
    identity: str = ""
    # The kind of network file system that it lies on, such as nfs4.
    network_file_system: str | None = None
    # As a program sees them, after start-up hooks.
    variables: dict[str, str] = field(default_factory=dict)
    # The values that start-up hooks replaced.
    replaced_variables: dict[str, str] = field(default_factory=dict)
    # The running application that the variables were taken from.
    process: int | None = None
    # Whose variables count where there is no such process.
    started_from: str = "the shell"
    # That application's --dtype and --quantization.
    number_formats: dict[str, str] = field(default_factory=dict)
    # Only where that application's variables lead to another answer than the shell's.
    libcuda: DriverLibrary | None = None
    packages: list[Package] = field(default_factory=list)
    # The plug-ins beside it that hold GPU code.
    plugins: list[Package] = field(default_factory=list)
    # Folders on its path that are not its own, each with what puts it there: PYTHONPATH or `user site`.
    outside_folders: dict[str, str] = field(default_factory=dict)
    shadows: list[Shadow] = field(default_factory=list)
    torch: Torch | None = None
    triton: Triton | None = None
    # None in a snapshot that was taken without it.
    linking: Linking | None = None
    toolkits: list[Toolkit] = field(default_factory=list)
    compilers: list[Compiler] = field(default_factory=list)
    caches: list[Cache] = field(default_factory=list)
    has_python_headers: bool | None = None
    python_headers_need_system_gcc: bool = False
    applications: Applications = field(default_factory=Applications)
    # For vLLM and SGLang their model classes, and for transformers its model types, with spaces between.
    architectures: dict[str, str] = field(default_factory=dict)
    # The text of each doctor-failures.toml that a package ships, by its path in the site folder.
    failure_records: dict[str, str] = field(default_factory=dict)
    # The state of each run of fixes in the journal.
    runs: dict[str, str] = field(default_factory=dict)
    reverted: list[Reverted] = field(default_factory=list)
    # Only for the kind `project`, which is read from wheels that are not installed.
    project: Project | None = None
    # For each interrupted run: the packages and files that someone has changed since.
    overtaken: dict[str, list[str]] = field(default_factory=dict)
    # What a fix has downloaded and not put in place.
    staged_bytes: int = 0
    # Whether a doctor is changing it now.
    is_locked: bool = False
    unknowns: list[Unknown] = field(default_factory=list)
    # Why it could not be inspected at all.
    unreadable: str | None = None

    def package(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    @property
    def loads(self) -> list[Load]:
        return self.linking.loads if self.linking else []

    def loads_of(self, package: str) -> list[Load]:
        return [load for load in self.loads if load.package == package]

    @property
    def torch_cuda(self) -> str:
        """The CUDA release that its torch was built for. Empty for another build, and without torch."""
        return (self.torch and self.torch.cuda) or ""

    @property
    def server(self) -> str:
        """The title of the inference server that it holds, if it holds one."""
        return next((title for title in ("vLLM", "SGLang") if self.package(title.lower())), "")

    def in_site(self, path: str) -> str:
        """The whole form of a path that may be relative to the site folder."""
        return path if path.startswith("/") or path[1:3] == ":/" else f"{self.site}/{path}"

    @property
    def is_windows(self) -> bool:
        return self.system == "Windows"

    @property
    def is_program(self) -> bool:
        return self.kind == "program"

    @property
    def has_runs_to_undo(self) -> bool:
        return any(state != "undone" for state in self.runs.values())

    @property
    def variables_source(self) -> str:
        return f"process {self.process}" if self.process else self.started_from
