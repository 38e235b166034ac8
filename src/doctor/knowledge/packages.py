"""What is known of the packages that use the GPU."""

from fnmatch import fnmatchcase
from functools import cache

from doctor.knowledge.frameworks import Row, rows
from doctor.knowledge.kernels import Support, general_targets, library_support, parse_target
from doctor.model.snapshot.environment import Environment, Library, Package
from doctor.remote.formats.cuda_names import is_nvidias

_ROLES = ("framework", "compiler", "application", "extension")


@cache
def known_packages() -> dict[str, Row]:
    """Those that count as GPU packages whatever their files hold."""
    return {name: row for name, row in rows().items() if row.gpu_build or not row.is_helper}


def known(name: str) -> Row:
    return rows().get(name, Row())


def gpu_packages(environment: Environment) -> list[Package]:
    """The packages that use the GPU, or have a build that does: torch first, then by role."""
    found = [
        package
        for package in environment.packages
        if package.name in known_packages()
        or package.gpu_interface in ("cuda", "driver")
        or kernel_libraries(package)
        or any(library.error and "cuda" in library.path for library in package.libraries)
    ]
    return sorted(found, key=lambda p: (p.name != "torch", _ROLES.index(known(p.name).role), p.name))


def kernel_libraries(package: Package) -> list[Library]:
    """A package's own libraries with GPU code, without the copies of NVIDIA's that a wheel may bundle."""
    return [library for library in package.libraries if library.kernels and not is_nvidias(library.path)]


def essential_libraries(package: Package) -> list[Library]:
    patterns = known(package.name).essential
    return [library for library in package.libraries if any(fnmatchcase(library.path, p) for p in patterns)]


def deciding_libraries(package: Package) -> list[Library]:
    """The libraries of which one must run on a GPU for the package to be of use there."""
    if known(package.name).essential:
        return [library for library in essential_libraries(package) if library.kernels]
    return [library for library in kernel_libraries(package) if library.is_main] or kernel_libraries(package)


def package_targets(package: Package) -> list[str]:
    """Those of its deciding libraries' general kernels, the oldest first."""
    targets = {name for library in deciding_libraries(package) for name in general_targets(library.kernels)}
    return sorted(targets, key=parse_target)


def package_support(package: Package, gpu: int) -> Support | None:
    """None when the package carries no GPU code that could be read."""
    return max((library_support(lib.kernels, gpu) for lib in deciding_libraries(package)), default=None)
