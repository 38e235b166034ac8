"""A package that is needed is not installed.

Packages import things that they do not declare, or declare only for an extra: Triton, flash-attn and setuptools
most often. It shows as `No module named ...` in a traceback.

The documentation of the package that imports it names the package to install. Do not guess it from the module's
name, because anyone can publish a package with that name.

`--fix` installs it only where an installed package's metadata, or doctor's own table, names the package.
"""

import re
from collections.abc import Mapping
from functools import partial

from doctor.advice.shell import Shell, by_hand, export, pip, say
from doctor.causes import Cause
from doctor.knowledge import skews
from doctor.knowledge.modules import distribution_of, module_named, repository_of
from doctor.model.findings import Finding, Offer
from doctor.model.instructions import Instruction
from doctor.model.raised import Raised
from doctor.model.snapshot.environment import Environment
from doctor.tracebacks.blame import APPLICATIONS, MODELS_CODE, Blame
from doctor.tracebacks.inquiry import Inquiry
from doctor.tracebacks.missing_names import Lack
from doctor.tracebacks.reproducing import with_version

_fix = partial(by_hand, "package-missing")
_CALL_ON_NONE = r"'NoneType' object has no attribute '(\w+?)_(?:fwd|bwd|forward|backward|fn|update)'"


def judge_failure(blame: Blame, environment: Environment | None) -> Finding | None:
    if not blame.is_missing:
        return None
    caller, module = with_version(blame.caller, environment) or "The program", blame.lack.module
    summary = re.sub(r"^the ", "The ", f"{caller} imports {module}, which is not installed.")
    return Finding("error", summary, subject=blame.lack.top, fixes=[_by_hand(blame)])


def _by_hand(blame: Blame) -> Offer:
    module = blame.lack.top
    row = module_named(blame.lack.module)
    if repository := repository_of(module):
        summary = (
            f"Install {module} from its own repository, as its page says. Do not take that name from PyPI."
        )
        return _fix(summary, say(repository))
    if module == "torch":
        return _fix(
            "Activate the environment that holds torch, or install it: `doctor install torch` chooses the "
            "build for the GPU.",
            Instruction("run", "doctor install torch"),
        )
    if row is None and blame.caller in APPLICATIONS.values() and blame.caller != MODELS_CODE:
        return _fix(
            f"Install the requirements of {blame.caller} again, and those of its extension where one imports {module}.",
            pip("install", "-r", "requirements.txt", note="that file, in its folder"),
        )
    if row is None and blame.caller:
        return _fix(f"Install the package that holds {module}. The documentation of {blame.caller} names it.")
    if row is None:
        return _fix(
            f"Install the program's requirements with the Python that runs it. If {module} is the program's own, "
            "fetch its Git submodules, and start it from the project's root with that folder on PYTHONPATH."
        )
    is_windows = any(frame.path[1:3] == ":/" or "/Lib/" in frame.path for frame in blame.lack.raised.frames)
    name = row.on_windows if is_windows and row.on_windows else row.package
    flags = ["--no-build-isolation"] if row.is_built else []
    in_step = ", in the release that goes with your torch" if row.uses_gpu else ""
    return _fix(f"Install the package {name}{in_step}.", pip("install", *flags, name + row.versions))


def judge_traceback(chain: list[Raised], lack: Lack | None, facts: Mapping[str, str]) -> Finding | None:
    raised = chain[0]
    own = [frame.path for frame in raised.frames if frame.is_own]
    is_top = lack and lack.kind == "module" and "." not in lack.module and "foreign_launcher" not in facts
    if lack and is_top and not distribution_of(lack.module):
        for path in (path for path in own if f"/{lack.module}/" in path):
            return _off_the_path(lack.module, path.rpartition(f"/{lack.module}/")[0])
    # A name that a package has imported only if another was installed.
    undefined = re.match(r"name '(\w+)' is not defined", raised.said)
    holder = undefined and (skews.package_of_class(undefined[1]) or distribution_of(undefined[1]))
    raisers = [frame.in_site.partition("/")[0] for frame in raised.frames[-1:] if frame.in_site]
    if holder and raisers and holder not in ("torch", distribution_of(raisers[0])):
        otherwise = say("If it is installed, import it alone to see why that fails.")
        fix = _fix(f"Install the package {holder}.", pip("install", holder), otherwise)
        summary = f"{raisers[0]} uses {holder}, which it could not import."
        return Finding("error", summary, subject=holder, fixes=[fix])
    # What a caught import has left as None is called by the module's own name.
    left = re.match(_CALL_ON_NONE, raised.said)
    if left and (package := distribution_of(left[1])) and raisers:
        summary = f"The import of {left[1]} has failed, and the program went on without it."
        fix = _fix(
            f"Install {package}, built for your torch.",
            Instruction("python", f'-c "import {left[1]}"', "shows why"),
            pip("install", "--no-build-isolation", package),
        )
        return Finding("error", summary, subject=left[1], fixes=[fix])
    return None


def _off_the_path(module: str, root: str) -> Finding:
    editable = pip("install", "-e", ".", note="instead, where the project has a setup.py or pyproject.toml")
    fix = _fix("Put that folder on Python's path.", export("PYTHONPATH", Shell().literal(root)), editable)
    summary = f"{module} is the program's own module in {root}, and Python does not look there."
    return Finding("error", summary, subject=module.partition(".")[0], fixes=[fix])


def judge_answers(inquiry: Inquiry) -> tuple[Finding, Blame | None] | None:
    lack, answers, environment = inquiry.lack, inquiry.answers, inquiry.environment
    if lack.kind != "module" or answers.is_there:
        return None
    if answers.own_root and not (answers.own.endswith(".py") or answers.installed):
        return _off_the_path(lack.module, answers.own_root), None
    if inquiry.provider and inquiry.raiser == inquiry.provider:
        package = with_version(inquiry.provider, environment)
        summary = f"{package} was installed without its part {lack.module}."
        fix = _fix(
            f"Install a build of {inquiry.provider} that has this part. A compiled part is left out where the "
            f"build finds no compiler or no CUDA toolkit.",
        )
        finding = Finding("error", summary, subject=inquiry.provider, fixes=[fix])
        return finding, Blame(lack, "", inquiry.provider, ())
    return None


CAUSE = Cause(
    __doc__,
    needs_a_run=True,
    judge_failure=judge_failure,
    judge_traceback=judge_traceback,
    judge_answers=judge_answers,
)
