"""One package uses something that the installed version of another lacks, and no requirement says so.

A package names the oldest version of another that it works with, and seldom the newest. A later release then
removes a module, a name or an argument, and a fresh install of the same pins stops working. A scan knows only a
few such pairs. The rest show in a traceback that ends in an installed package, where `doctor run`, `smoke` and
`explain` find them.

Install an older version of the package that lacks the name: the version from when the failing package was
released. Or upgrade the failing package. Then pin that version.

`--fix` tries other versions of the two packages, outside the environment. It begins with the version from when the
failing package was released, and installs one that passes the check. `doctor run --fix -- COMMAND` does that for
your own command's failure.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from doctor.advice.shell import by_hand, pip, say
from doctor.causes import Cause
from doctor.knowledge import skews
from doctor.knowledge.modules import distribution_of
from doctor.model.checks import Check
from doctor.model.findings import Finding, Observation, Offer, Unknown
from doctor.model.instructions import Instruction
from doctor.model.raised import Raised
from doctor.model.snapshot.environment import Environment
from doctor.model.text import listed
from doctor.model.workload import Workload
from doctor.stack.commands import pip_command
from doctor.stack.context import CheckContext
from doctor.tracebacks.blame import APPLICATIONS, MODELS_CODE, Blame
from doctor.tracebacks.inquiry import Inquiry
from doctor.tracebacks.missing_names import Lack, raising_folder
from doctor.tracebacks.pythons import Side, python_side
from doctor.tracebacks.reproducing import pair_values, with_version

_fix = partial(by_hand, "version-skew")
RESTART = _fix("Start the program again. In a notebook, restart the kernel.")


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    if context.assumed.workload:
        yield from _for_the_model(context.assumed.workload, environment)
    for row in skews.breaks():
        for name, versions in (row.stops or {}).items():
            is_gone = _is_among(environment, row.provider, f">={row.gone_in}")
            if is_gone and _is_among(environment, name, versions):
                caller, provider = (with_version(each, environment) for each in (name, row.provider))
                check = Check("load", 600, "loading", name)
                yield Finding(
                    "error",
                    f"{caller} uses {row.name}, which {provider} lacks, and so can load no model.",
                    [f"{row.provider} {row.gone_in} removed it ({row.source})"],
                    subject=row.provider,
                    values=pair_values(
                        name, row.provider, row.name, [f"{row.provider}<{row.gone_in}"], check
                    ),
                )


def _for_the_model(workload: Workload, environment: Environment) -> Iterator[Observation]:
    checkpoint, engine = workload.checkpoint, workload.serving.engine
    readers = [name for name in ([engine] if engine else ["vllm", "sglang"]) if environment.package(name)]
    if engine and not readers:
        yield Unknown(f"Whether {engine} knows the model", f"{engine} is not installed in this environment.")
    if not readers and environment.package("transformers"):
        readers = ["transformers"]
    known = {name: names.split() for name, names in environment.architectures.items()}
    in_transformers = checkpoint.model_type in known.get("transformers", ()) or checkpoint.has_own_code
    if checkpoint.is_gguf:
        return
    for name in readers:
        kind = checkpoint.model_type if name == "transformers" else checkpoint.architecture
        if name not in known or not kind:
            yield Unknown(f"Whether {name} knows the model", "The architectures could not be read.", name)
        elif not (in_transformers if name == "transformers" else kind in known[name]):
            # Both servers can run transformers' own code for a model.
            fallback = ["it may run on the slower Transformers backend"] if in_transformers else []
            upgrade = pip_command(environment, "install", "--upgrade", name)
            yield Finding(
                "warning" if fallback or "transformers" not in known else "error",
                f"{with_version(name, environment)} does not know {kind}, the architecture of {checkpoint.name}.",
                fallback,
                name,
                values={"model_reader": name, "upgrade_command": upgrade},
            )


def _is_among(environment: Environment, name: str, versions: str) -> bool:
    package = environment.package(name)
    return package is not None and SpecifierSet(versions).contains(package.version, prereleases=True)


def judge_failure(blame: Blame, environment: Environment | None) -> Finding | None:
    if blame.is_missing or blame.unmet:
        return None
    lack = blame.lack
    caller = with_version(blame.caller, environment) or "The program"
    provider = with_version(blame.provider, environment) or "the installed version of another package"
    if lack.kind == "unnamed":
        summary = f"{caller} fails in {provider}, and the two were released at very different times."
    elif lack.kind == "import":
        summary = f"{caller} cannot be imported with {provider}."
    elif lack.kind == "argument":
        summary = f"{caller} calls {lack.what}, which {provider} does not accept."
    else:
        summary = f"{caller} uses {lack.what}, which {provider} lacks."
    summary = re.sub(r"^the ", "The ", summary)
    return Finding("error", summary, subject=blame.provider or blame.caller, fixes=[_by_hand(blame)])


def judge_traceback(chain: list[Raised], lack: Lack | None, facts: Mapping[str, str]) -> Finding | None:
    raiser, top = raising_folder(chain[0]), lack.top if lack else ""
    side = python_side(chain[0], top, False, facts.get("python", ""))
    if side and not (lack and lack.kind == "module" and distribution_of(top) and side == "old"):
        python = f"Python {facts['python']}" if "python" in facts else "This Python"
        port = distribution_of(top) if lack and lack.kind == "module" else None
        fixes = [_fix(f"Install {port}, which brings {top} back.", pip("install", port))] if port else []
        fixes.append(another_python(side, distribution_of(raiser) or raiser))
        summary = f"{python} is too {side} for {raiser or 'the program'}."
        return Finding("error", summary, subject=raiser, fixes=fixes)
    messages = " ".join(each.said for each in chain)
    asked_for = re.search(r"No package metadata was found for ([\w-]+)", messages)
    renamed = asked_for and distribution_of(asked_for[1])
    if asked_for and raiser and renamed and renamed != canonicalize_name(asked_for[1]):
        summary = f"{raiser} looks for a package named {asked_for[1]}, which is now named {renamed}."
        upgrade = [pip("install", "--upgrade", name) for name in filter(None, [distribution_of(raiser)])]
        fix = _fix(f"Upgrade {raiser} to a release that knows the new name.", *upgrade)
        return Finding("error", summary, subject=raiser, fixes=[fix])
    is_own_name = lack and lack.kind == "name" and raiser == top and not lack.is_looked_up
    if is_own_name and (package := distribution_of(top)):
        # No release lacks a name of its own.
        steps = pip("uninstall", "-y", package), pip("install", package)
        again = _fix(f"If a new process fails too, install {package} again.", *steps)
        summary = (
            f"Parts of two releases of {package} are mixed, as after an install under a running process."
        )
        return Finding("error", summary, subject=top, fixes=[RESTART, again])
    return None


def judge_answers(inquiry: Inquiry) -> tuple[Finding, Blame | None] | None:
    lack, answers, environment = inquiry.lack, inquiry.answers, inquiry.environment
    # A package does not lack a name of its own, unless a process holds parts of two releases.
    is_mixed = lack.kind in ("module", "name") and inquiry.raiser == inquiry.provider != ""
    if answers.is_there and (name := answers.replaced or (inquiry.provider if is_mixed else "")):
        package = with_version(name, environment)
        summary = f"{package} was installed while the program ran, and a new process finds {lack.what}."
        return Finding("error", summary, subject=name, fixes=[RESTART]), None
    lacks_standard = answers.is_standard and not answers.is_there
    side = python_side(lack.raised, lack.module, lacks_standard, environment.python_version)
    if not side or (answers.meant and side == "other" and not inquiry.raiser):
        return None
    # A port of a removed module cures more simply than another Python.
    if inquiry.is_absent and distribution_of(lack.module):
        return None
    user = with_version(inquiry.raiser, environment) or "the program"
    python = f"Python {environment.python_version}"
    summary = f"{python} is too {side} for {user}."
    if side == "other":
        summary = f"{user} uses {lack.what}, which {python} lacks."
    finding = Finding("error", summary, subject=inquiry.raiser, fixes=[another_python(side, inquiry.raiser)])
    return finding, Blame(lack, "", inquiry.raiser, (), is_about_python=True) if inquiry.raiser else None


def another_python(side: Side, package: str) -> Offer:
    which = {"old": "a newer", "new": "an older", "other": "another"}[side]
    version = "3.12" if side == "old" else "3.10"
    lines = [Instruction("run", f"uv venv --python {version}", f"or: conda create -n NAME python={version}")]
    if package:
        lines.append(say(f"Or install {'an older' if side == 'old' else 'the newest'} release of {package}."))
    summary = f"Use {which} Python, in a new environment. If the program names a version, use that one."
    return _fix(summary, *lines)


def _by_hand(blame: Blame) -> Offer:
    if known := skews.break_of(blame.lack.module, blame.lack.name):
        torch = [f"torch<{known.gone_in}"] if known.provider == "torchaudio" else []
        lines = [pip("install", f"{known.provider}<{known.gone_in}", *torch)]
        if known.instead:
            lines.append(say(f"Or, in the code, write {known.instead} for {known.name or known.module}."))
        return _fix(f"Go back to before {known.provider} {known.gone_in}, which removed it.", *lines)
    pair = listed([blame.caller or "the program", blame.provider or "what goes with it"])
    summary = f"Install releases of {pair} from about the same time. doctor can search for them."
    return _fix(summary, *_towards_each_other(blame), Instruction("run", "doctor run --fix -- YOUR_COMMAND"))


def _towards_each_other(blame: Blame) -> Iterator[Instruction]:
    """A log does not say which is the older. A folder's name is taken for a package's only if it is known."""
    caller, provider = map(distribution_of, (blame.caller, blame.provider))
    if blame.caller == MODELS_CODE:
        yield pip(
            "install", "transformers==VERSION", note="the transformers_version in the model's config.json"
        )
        return
    if blame.caller in APPLICATIONS.values():
        note = f"of {blame.caller}, after updating it and its extensions"
        yield pip("install", "-r", "requirements.txt", note=note)
    if provider and provider != "torch":
        note = f"if it is older than {blame.caller or 'the program'} needs"
        yield pip("install", "--upgrade", provider, note=note)
    if caller and caller != "torch":
        note = f"if it is older than {blame.provider or 'the other package'}"
        yield pip("install", "--upgrade", caller, note=note)
    if blame.provider and not provider:
        yield say(f"Upgrade the package that holds {blame.provider}, and the one that uses it.")
    if provider == "torch":
        older = f", or use an older {blame.caller}" if blame.caller else ""
        yield say(f"Or upgrade torch and torchvision, from the index for your GPU{older}.")
    elif provider:
        yield say(
            f"If {provider} is the newest already, install the version that the program was written for."
        )


CAUSE = Cause(
    __doc__,
    # A scan that does not find it has not ruled it out.
    needs_a_run=True,
    check_environment=check_environment,
    judge_failure=judge_failure,
    judge_traceback=judge_traceback,
    judge_answers=judge_answers,
)
