"""What the loader would do with an environment's libraries."""

from dataclasses import field

from doctor.model.structs import Struct


class LinkProblem(Struct):
    # missing, version, symbols, torch-symbols, machine, damaged or unreadable.
    kind: str
    # The library that is asked for, and the file that asks.
    name: str
    needed_by: str
    # The versions or the first few symbols that it lacks, its CPU architecture, or why it cannot be read.
    lacks: list[str] = field(default_factory=list)
    count: int = 0
    # The copy that the loader takes, and what leads it there.
    found: str | None = None
    via: str | None = None
    # The installed package that lists a library of this name, and that file if it is there.
    owner: str | None = None
    own: str | None = None
    # Whether it is opened at run time, so that an import does not show the problem.
    by_name: bool = False


class ShadowedLibrary(Struct):
    """A library from outside the environment that is loaded although the environment has its own."""

    name: str
    found: str
    via: str
    own: str
    owner: str
    # From its file's name, where that tells.
    version: str | None = None


class Runtime(Struct):
    """One of NVIDIA's libraries that decides which GPUs work."""

    # cuBLAS, cuDNN or NVRTC.
    name: str
    path: str
    # The package that installed it.
    owner: str | None = None
    # NVRTC's CUDA release.
    release: str | None = None
    kernels: dict[str, int] = field(default_factory=dict)
    ptx: str | None = None


class Load(Struct):
    """One library that a package cannot do without, with everything that it pulls in."""

    package: str
    # Empty for the libraries that a framework opens by name.
    path: str
    # Whether it uses torch's C++ interface, which changes with every release.
    binds_torch: bool = False
    links_torch: bool = False
    # Whether Python imports it. Others are loaded by hand, often inside a `try`.
    is_module: bool = False
    # The major version of the CUDA runtime that it asks for.
    cuda: str | None = None
    problems: list[LinkProblem] = field(default_factory=list)
    shadows: list[ShadowedLibrary] = field(default_factory=list)
    runtimes: list[Runtime] = field(default_factory=list)
    # The file that each library from outside the packages comes from. None where that was not recorded.
    outside: dict[str, str] | None = None
    # Of how many alternatives, none of which loads, it comes nearest.
    alternatives: int = 1
    # Whether the package has a main library besides this one.
    is_optional: bool = False
    # Whether its package stops without that variable.
    needs_cuda_path: bool = False


class Overwrite(Struct):
    """A file that two packages installed, of which only `winner`'s is left."""

    path: str
    loser: str
    winner: str


class Twin(Struct):
    """A DLL of which two packages each bring a copy, and that makes trouble when both are in one process."""

    name: str
    package: str
    path: str
    other: str
    other_path: str
    # The first few symbols that `needed_by` takes from it and the other copy lacks.
    lacks: list[str] = field(default_factory=list)
    needed_by: str = ""
    # Whether the other copy is always loaded first.
    is_certain: bool = False


class Linking(Struct):
    loads: list[Load] = field(default_factory=list)
    overwrites: list[Overwrite] = field(default_factory=list)
    twins: list[Twin] = field(default_factory=list)
    # Packages whose libraries are all for another CPU architecture, and which.
    foreign: dict[str, str] = field(default_factory=dict)
    # The variant in a package's own version.py, where it insists on torch's: {"torchaudio": "cu126"}.
    exact_variants: dict[str, str] = field(default_factory=dict)
