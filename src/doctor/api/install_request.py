"""Tells a project from packages in what is to be installed, and chooses the environment where none is named."""

import os
from collections.abc import Sequence

from doctor.api.checkouts import install_checkout
from doctor.api.installing import install, is_address
from doctor.api.scanning import scan_report
from doctor.diagnose.diagnosis import Report
from doctor.knowledge.frameworks import rows
from doctor.model.errors import UsageError
from doctor.model.options import FixOptions, Selection
from doctor.progress import Progress
from doctor.remote.system import interpreters
from doctor.stack.context import Assumptions


def is_project(spec: str) -> bool:
    """A clone of vllm in this folder does not change what `doctor install vllm` means."""
    name = spec.partition("[")[0]
    is_path = name.startswith((".", "/", "~")) and not is_address(spec)
    return is_path or (os.path.isdir(name) and name not in rows())


def install_named(
    specs: Sequence[str],
    files: Sequence[str],
    selection: Selection,
    assumed: Assumptions,
    options: FixOptions,
    progress: Progress,
) -> Report:
    """`files` are requirements files."""
    if not (specs or files):
        raise UsageError("Name a project's folder or a package: `doctor install .`, `doctor install vllm`.")
    if project := [*files, *filter(is_project, specs)]:
        if specs[0 if files else 1 :]:
            raise UsageError("Name either one project or packages, not both.")
        return install_checkout(project, selection, assumed, options, progress)
    if not (selection.names_a_place or selection.hosts or selection.snapshots):
        # As uv does. A scan would pass over an environment that holds no GPU package yet.
        found = filter(None, (interpreters.active(), interpreters.python_in(".venv")))
        selection = selection._replace(pythons=list(found)[:1])
    return install(specs, scan_report(selection, assumed), selection, options, progress)
