"""An environment's GPU code and its errors, against the GPU generations."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from doctor.knowledge import packages
from doctor.knowledge.gpus import desktop_capabilities
from doctor.knowledge.kernels import Support, all_targets, library_support
from doctor.model.findings import Finding
from doctor.model.snapshot.environment import Environment, Package, Triton
from doctor.model.structs import Struct
from doctor.stack.context import CheckContext
from doctor.stack.triton import assembles_for


class Row(Struct):
    package: str
    library: str
    # None where it could not be read.
    support: Mapping[int, Support | None]
    # What the row is judged by.
    holds: str
    # Its package has another library to fall back on, or does not need this one.
    optional: bool = False
    # It stands for errors, and not for a library.
    is_verdict: bool = False


class Matrix(Struct):
    capabilities: list[int]
    # The name of each GPU that is judged against, by capability.
    marked: dict[int, str]
    rows: list[Row]


def matrix(context: CheckContext, environment: Environment, errors: Sequence[Finding]) -> Matrix:
    """`errors` are the environment's own, and those of the machines that hold it."""
    marked = {gpu.capability: gpu.name for gpu in context.gpus}
    capabilities = sorted({*marked, *desktop_capabilities()})
    rows: list[Row] = []
    for package in packages.gpu_packages(environment):
        if environment.triton and package.name == environment.triton.package:
            rows.append(_ptxas_row(environment.triton, capabilities))
        else:
            rows += sorted(_library_rows(package, capabilities), key=lambda row: row.optional)
    needed = [row for row in rows if not row.optional]
    lacking = {row.package for row in needed if any(row.support[c] == Support.NONE for c in marked)}
    faults = [_error_row(finding, context, capabilities) for finding in errors]
    others = [
        row
        for row, finding in zip(faults, errors, strict=True)
        if not (finding.cause in ("missing-kernels", "ptxas-too-old") and finding.subject in lacking)
    ]
    overall = {
        c: _overall(c, [], faults) if c in marked else _overall(c, needed, others) for c in capabilities
    }
    holds = errors[0].summary if errors else "No error was found."
    together = Row("All", "together", overall, holds, is_verdict=True)
    return Matrix(capabilities, marked, [together, *others, *rows])


def _error_row(finding: Finding, context: CheckContext, capabilities: list[int]) -> Row:
    """An error that names its GPUs was not judged for the other generations."""
    support: dict[int, Support | None] = dict.fromkeys(capabilities, None if finding.gpus else Support.NONE)
    if finding.gpus:
        support |= {
            g.capability: Support.NONE if g.name in finding.gpus else Support.NATIVE for g in context.gpus
        }
    return Row(finding.cause, finding.subject, support, finding.summary, is_verdict=True)


def _overall(capability: int, libraries: list[Row], errors: list[Row]) -> Support | None:
    """A package works if one of its libraries does."""
    best: dict[str, Support | None] = {}
    for row in libraries:
        known = [each for each in (best.get(row.package), row.support[capability]) if each is not None]
        best[row.package] = max(known, default=None)
    levels = [*best.values(), *(row.support[capability] for row in errors)]
    worst = min((level for level in levels if level is not None), default=Support.NATIVE)
    return None if None in levels and worst != Support.NONE else worst


def _library_rows(package: Package, capabilities: list[int]) -> Iterator[Row]:
    deciding = packages.deciding_libraries(package)
    stems = [posixpath.basename(library.path).partition(".")[0] for library in package.libraries]
    for library, stem in zip(package.libraries, stems, strict=True):
        inner_folder = posixpath.dirname(library.path).partition("/")[2]
        name = posixpath.join(posixpath.basename(inner_folder), stem) if stems.count(stem) > 1 else stem
        if library.error:
            yield Row(package.name, name, dict.fromkeys(capabilities), f"{library.path}: {library.error}")
        elif library in packages.kernel_libraries(package):
            support = {
                capability: library_support(library.kernels, capability) for capability in capabilities
            }
            holds = f"{library.path} holds {', '.join(all_targets(library.kernels))}."
            is_optional = library not in deciding or not packages.known(package.name).essential
            yield Row(package.name, name, support, holds, is_optional)


def _ptxas_row(triton: Triton, capabilities: list[int]) -> Row:
    def support(capability: int) -> Support | None:
        ptxas = triton.ptxas_for(capability)
        assembles = assembles_for(ptxas, capability) if ptxas else None
        return None if assembles is None else Support.NATIVE if assembles else Support.NONE

    releases = " and ".join(dict.fromkeys(ptxas.release or "?" for ptxas in triton.assemblers))
    holds = f"Triton makes kernels as they are needed, for the GPUs that ptxas {releases} knows."
    return Row(triton.package, "ptxas", {c: support(c) for c in capabilities}, holds)
