"""The smoke stage `checkout`: asks an environment for all that a checkout's code needs at its start."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from doctor.advice.recipes import offers_for
from doctor.knowledge.modules import module_named, repository_of
from doctor.model.checks import Check
from doctor.model.codec import decode
from doctor.model.findings import Finding, Offer, ShownByRun
from doctor.model.results import StageResult
from doctor.model.steps import InstallProject, Search
from doctor.model.text import counted, listed, shortened
from doctor.projects.checkouts.checkout import Checkout
from doctor.projects.checkouts.code import Entry
from doctor.projects.checkouts.uses import Use
from doctor.remote.system.commits import last_commit
from doctor.smoke import plan
from doctor.smoke.asking import Interpreter
from doctor.smoke.run import findings_in
from doctor.stack.requirements import Installed
from doctor.tracebacks.reproducing import bridge_values
from doctor.transport.payload import Conversation

STAGE = "checkout"
_SECONDS = 3600
_MOST_FAULTS = 4


@dataclass
class Answer:
    # Empty where it is there.
    error: str = ""
    output: str = ""
    # The module that could not be found, and the package that holds the one that was asked for.
    missing: str = ""
    provider: str = ""
    # Whether the package was imported, and itself lacks what was asked of it.
    lacks: bool = False
    needs_gpu: bool = False


class Replay:
    def __init__(self, checkout: Checkout, at: Interpreter) -> None:
        self._checkout, self._at = checkout, at
        entries = checkout.code.entries
        needed = dict.fromkeys(use for entry in entries for use in entry.needs)
        optional = list(
            dict.fromkeys(use for entry in entries for use in entry.may_need if use not in needed)
        )
        self._answers = dict(zip([*needed, *optional], self._ask(needed, optional), strict=True))
        self._failed = [use for use in needed if self._answers[use].error]
        self.doubts = [use for use in optional if self._answers[use].error]

    def failure_of(self, entry: Entry) -> str:
        for own, path in entry.unbuilt.items():
            files = (*path.parent.glob(f"**/{path.name}.*"), *path.parent.glob(f"**/{path.name}/"))
            if all(file.suffix not in (".py", ".so", "") for file in files):
                return (
                    f"{own.where} needs its own module {own.module}, which is missing or has not been built."
                )
        use = next((each for each in entry.needs if self._answers[each].error), None)
        return f"{use.where} needs {use}: {self._answers[use].error}" if use else ""

    def result(self) -> StageResult:
        """The likeliest start decides. The faults of the others are repaired too."""
        return StageResult(STAGE, *self._outcome(), findings=self._findings())

    def _outcome(self) -> tuple[Literal["passed", "failed", "skipped"], str]:
        if not (first := next(iter(self._checkout.code.entries), None)):
            return "skipped", "no file to start was found"
        if first.unread:
            return "skipped", f"{first.unread[0]} cannot be parsed"
        if failure := self.failure_of(first):
            return "failed", failure
        if use := next((each for each in first.needs if self._answers[each].needs_gpu), None):
            return "skipped", f"only a machine with a GPU can import {use.module}"
        return "passed", f"{counted(len(first.needs), 'name')} that {first.file.name} needs at its start"

    def _ask(self, needed: Collection[Use], optional: list[Use]) -> list[Answer]:
        at = self._at
        request = {
            "python": at.environment.python,
            "inputs": plan.inputs(at.context, at.environment),
            "overlay": "",
            "uses": [asdict(use) | {"is_needed": use in needed} for use in (*needed, *optional)],
        }
        entry = "doctor.remote.smoke.replay:main"
        with Conversation(at.transport, entry, request, on_wait=at.progress.checkpoint) as program:
            answers: list[Answer] = decode(list[Answer], program.receive(_SECONDS), strict=True)
            program.wait_for_end(60)
        return answers

    def _findings(self) -> list[Finding]:
        forgotten = {
            use: name for use in self._failed if (name := self._package_for(self._answers[use].missing))
        }
        # What the project takes from an address waits for consent, and must not hold up the others.
        addressed = {use: name for use, name in forgotten.items() if self._checkout.source_of(name)}
        plain = {use: name for use, name in forgotten.items() if use not in addressed}
        found = [self._forgotten(each) for each in (plain, addressed) if each]
        others = {self._answers[use].error: use for use in reversed(self._failed) if use not in forgotten}
        found += map(self._of_use, list(others.values())[::-1][:_MOST_FAULTS])
        run = ShownByRun(self._at.environment.name, is_blamed=True)
        once = {
            each.key: replace(each, run=replace(each.run or run, is_blamed=True)) for each in reversed(found)
        }
        return list(once.values())[::-1]

    def _package_for(self, module: str) -> str | None:
        """What a sourced table names for a module, unless that is installed and lacks it."""
        row, installed = module_named(module) if module else None, Installed(self._at.environment)
        if row and row.package not in installed.packages and installed.packages.keys().isdisjoint(row.also):
            return row.package + row.versions
        if row:
            return row.package + row.versions if row.versions else None
        # Or the project's other files or its README name a package just like the module.
        lines = (
            line for each in self._checkout.declared.all_hints if not each.indexes for line in each.lines
        )
        name = module.lower().replace("_", "-")
        is_free = name not in installed.packages and not repository_of(module)
        named = (line for line in lines if line.name == name and is_free and not line.requirement.url)
        return next((f"{name}{line.requirement.specifier}" for line in named), None)

    def _forgotten(self, names: dict[Use, str]) -> Finding:
        first, wanted = next(iter(names)), list(dict.fromkeys(names.values()))
        users = [next(use for use in names if names[use] == name) for name in wanted]
        evidence = [f"{use.where} needs {use}: {self._answers[use].error}" for use in users]
        fixes = list(map(self._install_offer, [wanted, wanted[:1]] if wanted[1:] else [wanted]))
        check = Check(module="statement", subject=f"import {self._answers[first].missing}")
        summary = f"The project needs {listed(wanted)}, which its requirements do not bring."
        return Finding(
            "error", summary, evidence, wanted[0], cause="package-missing", fixes=fixes, check=check
        )

    def _install_offer(self, names: list[str]) -> Offer:
        summary = f"Install {listed(names)}, as of the project's date."
        step = InstallProject(self._checkout.given, self._checkout.day.isoformat(), names)
        return Offer("install-forgotten", "safe", summary, [step])

    def _of_use(self, use: Use) -> Finding:
        at, answer = self._at, self._answers[use]
        check = Check(
            module="replay", subject=json.dumps(asdict(replace(use, where=""))), title=f"the look-up of {use}"
        )
        result = StageResult(STAGE, "failed", answer.error, output=answer.output)
        said = f"{use.where} needs {use}: {shortened(answer.error, 300)}"
        known = [] if answer.lacks else findings_in(result, check, at)
        is_absent = answer.missing and not answer.provider and "." not in answer.missing
        if is_absent and not (known and known[0].fixes):
            address = repository_of(answer.missing)
            advice = (
                f"It comes from {address}." if address else "doctor does not know which package holds it."
            )
            fix = Offer("install-packages", "manual", f"Install {answer.missing}. {advice}")
            summary = f"The project needs the module {answer.missing}, which is not installed."
            return Finding("error", summary, [said], answer.missing, cause="package-missing", fixes=[fix])
        first = (known[0] if known else self._skew(use, check)).with_evidence(said)
        fixes = list(map(self._keeping_pins, first.fixes))
        if first.cause == "version-skew":
            moved = bridge_values(answer.missing or use.module, "".join(use.names[:1]))
            bridges = offers_for(replace(first, values=moved))
            fixes = [*bridges, *self._earlier_set(), *(each for each in fixes if each not in bridges)]
        return replace(first, fixes=fixes)

    def _skew(self, use: Use, check: Check) -> Finding:
        provider, lacks = self._answers[use].provider, self._answers[use].lacks
        package = self._at.environment.package(provider)
        summary = (
            f"{package} lacks {use}, which the project uses."
            if lacks
            else f"{use.module} cannot be imported."
        )
        search = Search("", provider, str(use), "", [], check, self._checkout.day.isoformat())
        title = f"Search for a release of {provider} that has {use}."
        fixes = [Offer("search-versions", "safe", title, [search])] if package else []
        return Finding("error", summary, [], provider, cause="version-skew", fixes=fixes, check=check)

    def _keeping_pins(self, offer: Offer) -> Offer:
        versions = Installed(self._at.environment).versions
        met = [
            f"{line.name}{line.requirement.specifier}"
            for line in self._checkout.wished.lines
            if line.name in versions and line.requirement.specifier.contains(versions[line.name], True)
        ]
        return replace(
            offer, steps=[replace(s, keeps=met) if isinstance(s, Search) else s for s in offer.steps]
        )

    def _earlier_set(self) -> Iterator[Offer]:
        """Code is often changed long after its author last installed anything."""
        checkout = self._checkout
        files = sorted({str(line.file.resolve()) for line in checkout.declared.lines})
        day = datetime.fromisoformat(text) if (text := last_commit(str(checkout.folder), files)) else None
        if day and day < checkout.day - timedelta(days=30) and checkout.why_that_day != "--as-of":
            summary = f"Install everything as of {day:%Y-%m-%d}, when its requirements were last changed."
            yield Offer(
                "install-project", "safe", summary, [InstallProject(checkout.given, day.isoformat(), [])]
            )
