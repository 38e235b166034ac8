"""Another copy of a package, on `PYTHONPATH` or in the user's site folder, is imported instead of the environment's.

Python searches `PYTHONPATH` first. Outside a virtual environment, it also searches `~/.local/lib` before the
environment. A module system, ROS or `pip install --user` can add another torch in this way. The environment's
other packages are still built for the environment's torch.

`doctor run` finds three more cases. Your own file has the name of a package. An unrelated package has the name of
a well-known module. The program ran in a Python that does not have its packages.

In a scan it is a warning, unless it breaks a GPU package. Installing into the environment does not change what is
imported, so `doctor --fix` applies no fix that depends on such a package.

Take the folder out of `PYTHONPATH`, or set `PYTHONNOUSERSITE=1`. `python -c "import torch; print(torch.__file__)"`
shows which copy is imported.
"""

import posixpath
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from doctor.advice.shell import Shell, by_hand, pip
from doctor.causes import Cause
from doctor.knowledge.modules import distribution_of
from doctor.model.findings import Finding, Observation
from doctor.model.instructions import Instruction
from doctor.model.raised import Raised
from doctor.model.snapshot.environment import Environment, Shadow
from doctor.model.text import command_line, counted
from doctor.stack import fix_values
from doctor.stack.context import CheckContext
from doctor.stack.requirements import Installed
from doctor.tracebacks.blame import Blame
from doctor.tracebacks.inquiry import Inquiry
from doctor.tracebacks.missing_names import Lack

_by_hand = partial(by_hand, "package-shadowed")
# What goes wrong between a package and another that it needs.
_BETWEEN_PACKAGES = ("abi-mismatch", "package-conflict", "cuda-library-missing", "version-skew")


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    for folder in dict.fromkeys(shadow.folder for shadow in environment.shadows):
        first, *others = sorted(
            (shadow for shadow in environment.shadows if shadow.folder == folder),
            key=lambda shadow: (shadow.version == shadow.own_version, shadow.package != "torch"),
        )
        on_path = environment.outside_folders.get(folder) == "PYTHONPATH"
        source = "PYTHONPATH" if on_path else "the user's site folder"
        evidence = [f"the copy is in {folder}", *map(_both, others[:5])]
        if len(others) > 5:
            evidence.append(f"and {counted(len(others) - 5, 'more package')}")
        values = {"shadow_folder": folder, "shadow_command": _without(environment, folder, on_path)}
        yield Finding(
            "warning", f"{_both(first, f' from {source}')}.", evidence, first.package, values=values
        )


def review(environment: Environment, findings: list[Finding]) -> list[Finding]:
    """What a copy breaks follows from it, and gets no fix of its own."""
    if not any(finding.cause == "package-shadowed" for finding in findings):
        return findings
    installed = Installed(environment)
    differing = [shadow for shadow in environment.shadows if shadow.version != shadow.own_version]

    def folders_behind(finding: Finding) -> set[str]:
        involved = {finding.subject}
        if finding.cause in _BETWEEN_PACKAGES:
            involved |= {need.name for need in installed.needs(finding.subject)}
        return {s.folder for s in differing if s.package in involved and finding.cause != "package-shadowed"}

    breaking = {folder for f in findings if f.severity == "error" for folder in folders_behind(f)}
    reviewed = []
    for finding in findings:
        if folders_behind(finding):
            finding = replace(finding, caused_by="package-shadowed", values={})
        elif finding.values.get("shadow_folder") in breaking:
            finding = replace(finding, severity="error")
        reviewed.append(finding)
    return reviewed


def _both(shadow: Shadow, source: str = "") -> str:
    copy = f"{shadow.package} {shadow.version}" if shadow.version else f"A copy of {shadow.package}"
    return f"{copy}{source} is imported instead of the environment's {shadow.own_version}"


def _without(environment: Environment, folder: str, on_path: bool) -> str:
    shell, separator = Shell.of(environment.is_windows), ";" if environment.is_windows else ":"
    if not on_path:
        return shell.setting("PYTHONNOUSERSITE", "1")

    def names_it(entry: str) -> bool:
        path = posixpath.normpath(entry.replace("\\", "/"))
        # A relative entry was resolved where the scan ran, so only its end is known here.
        return path in (".", folder) or folder.endswith(f"/{path}")

    entries = environment.variables.get("PYTHONPATH", "").split(separator)
    return shell.setting("PYTHONPATH", separator.join(each for each in entries if not names_it(each)))


def judge_traceback(chain: list[Raised], lack: Lack | None, facts: Mapping[str, str]) -> Finding | None:
    raised = chain[0]
    frames = [frame for frame in raised.frames if not frame.path.startswith("<")]
    named = re.search(r"'(\w+)' is not a package|(?:from|module) '(\w+)'", raised.said)
    for importer, frame in zip([None, *frames], frames, strict=False):
        name = frame.path.rpartition("/")[2].removesuffix(".py")
        imports_itself = (
            frame is frames[-1] and named and name in named.groups() and frame.path.endswith(".py")
        )
        statement = importer.source if importer and not importer.is_own else ""
        is_taken = re.match(rf"(?:import|from) {re.escape(name)}\b", statement)
        if frame.is_own and frame.function == "<module>" and (imports_itself or is_taken):
            is_known = distribution_of(name) or name in sys.stdlib_module_names or (named and named[1])
            return hidden_by(name, frame.path) if is_known else None
    if named and named[1] and distribution_of(named[1]):
        return hidden_by(named[1], f"{named[1]}.py")
    own = re.search(r"from '(\w+)' \(((?![^)]*(?:-packages|[lL]ib/))[^)]*/\1\.py)\)", raised.said)
    if own and frames and not frames[-1].is_own:
        return hidden_by(own[1], own[2])
    has_two_pythons = "foreign_launcher" in facts and facts.keys() & {"conda", "activated"}
    if lack and lack.kind == "module" and "." not in lack.module and has_two_pythons:
        launcher = facts["foreign_launcher"]
        summary = (
            f"The workers ran in {launcher}, which is not the environment's Python and lacks {lack.module}."
        )
        fix = _by_hand(
            "Start the workers with the environment's own Python.",
            Instruction("python", "-m torch.distributed.run ...", "in place of torchrun"),
            Instruction(
                "linux", "which torchrun", "if it is outside the environment, put its bin first on PATH"
            ),
        )
        return Finding("error", summary, subject=lack.module, fixes=[fix])
    return None


def judge_answers(inquiry: Inquiry) -> tuple[Finding, Blame | None] | None:
    lack, answers, top = inquiry.lack, inquiry.answers, inquiry.lack.top
    if answers.own.endswith(".py") and answers.installed and answers.is_there:
        return hidden_by(top, answers.own), None
    is_passed_over = answers.own_root and answers.installed and not (answers.own or answers.is_there)
    if is_passed_over and top != lack.module:
        folder = f"{answers.own_root}/{top}"
        summary = f"The installed {inquiry.provider or top} is imported instead of the program's own folder {folder}."
        advice = f"Make {folder} a package with an empty __init__.py, and put {answers.own_root} first on PYTHONPATH."
        return Finding("error", summary, subject=top, fixes=[_by_hand(advice)]), None
    if inquiry.is_absent and answers.other_python:
        ran, other = inquiry.environment.python, answers.other_python
        summary = f"{top} is installed for {other}, but the program ran in {ran}."
        start = Instruction("run", command_line([other, "..."]))
        fix = _by_hand("Start the program with the Python that has the package.", start)
        blame = inquiry.blame or Blame(lack, "", "", ())
        return Finding("error", summary, subject=top, fixes=[fix], may_be_intended=True), blame
    wanted, other = distribution_of(lack.module), inquiry.provider
    if wanted and wanted != other == top.lower() and not answers.is_there:
        summary = f"The package {other} is installed, but the module {top} that is meant comes from {wanted}."
        values = fix_values.install(f"{wanted} in place of {other}", [wanted], remove=[other])
        fix = _by_hand(
            f"Replace {other} with {wanted}.", pip("uninstall", "-y", other), pip("install", wanted)
        )
        finding = Finding("error", summary, subject=top, values=values, may_be_intended=True, fixes=[fix])
        return finding, Blame(lack, "", other, ())
    return None


def hidden_by(module: str, file: str) -> Finding:
    own = file.removesuffix("/__init__.py")
    summary = f"{own} has the name of the module {module}, and is imported instead of it."
    advice = (
        f"Rename {own}, so that it does not have the name {module}. Or start the program from another folder."
    )
    return Finding("error", summary, subject=module, fixes=[_by_hand(advice)])


CAUSE = Cause(
    __doc__,
    check_environment=check_environment,
    review=review,
    judge_traceback=judge_traceback,
    judge_answers=judge_answers,
)
