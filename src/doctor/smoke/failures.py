"""Reads a failure together with the environment that it happened in."""

from dataclasses import dataclass, field, replace

from doctor.advice.recipes import offers_for
from doctor.causes import cause_named
from doctor.logs.reader import known_facts, read_chunks, with_blame, with_finding
from doctor.logs.reading import Reading
from doctor.model.checks import Check, Question
from doctor.model.findings import Finding, ShownByRun
from doctor.smoke.asking import Interpreter
from doctor.tracebacks.blame import Blame, Owners, blame
from doctor.tracebacks.declared import Declared
from doctor.tracebacks.inquiry import Inquiry, settled_blame, slip_in
from doctor.tracebacks.missing_names import Lack
from doctor.tracebacks.reproducing import checks_for, fix_values, question_for

# The causes that the interpreter's answers can show. Each rules out those after it.
_SHOWN_BY_ANSWERS = ("package-shadowed", "package-damaged", "version-skew", "package-missing")


@dataclass
class Failure:
    reading: Reading
    interpreter: Interpreter
    owners: Owners | None = None
    blame: Blame | None = None
    # The requirements of the program whose own code failed.
    declared: Declared | None = None
    # What the answers show where they show no cause.
    notes: list[str] = field(default_factory=list)
    is_plugins: bool = False

    @property
    def question(self) -> Question | None:
        return question_for(self.blame, self.owners) if self.blame and self.owners else None

    @property
    def is_suspected(self) -> bool:
        return self.blame is not None and self.blame.is_suspected

    def findings(self, check: Check | None) -> list[Finding]:
        """`check` has shown the failure. Without one, nothing is offered that changes a package."""
        environment = self.interpreter.environment
        if check and self.blame:
            check = replace(check, question=self.question)
        arguments = ("--smoke-command", check.command) if check and check.command else ()
        found = [
            replace(
                each, check=check, run=ShownByRun(environment.name, bool(self.blame) and not index, arguments)
            )
            for index, each in enumerate(self.reading.findings)
        ]
        if self.blame and found and check:
            first = found[0]
            # A finding that says what to install needs no search.
            if "wanted" not in first.values:
                first = first.with_values(
                    fix_values(self.blame, environment, check, self.declared, self.is_plugins)
                )
            automatic = [offer for offer in offers_for(first) if offer.safety != "manual"]
            is_in_doubt = first.may_be_intended or not automatic
            found[0] = replace(first, fixes=[*first.fixes, *automatic] if is_in_doubt else automatic)
        return [finding for finding in found if finding.cause not in self.interpreter.context.assumed.ignored]

    def check_that_shows_it(self, smoke_command: str | None = None) -> Check | None:
        """The most thorough check that fails in the same way on what is installed."""
        at = self.interpreter
        checks = [Check.of_the_person(smoke_command)] if smoke_command else []
        if self.blame and self.owners:
            checks += checks_for(self.blame, self.owners)
        if self.reading.findings:
            for check in checks:
                at.progress.step(f"Seeing whether {check} fails too")
                result = at.run(check)
                if result.status == "failed" and self._is_same(check, result.output):
                    return check
        return None

    def _is_same(self, check: Check, output: str) -> bool:
        if check.question and check.is_question and check.question.kind != "module":
            return True
        other = _read(output, self.interpreter)
        if self.blame and self.blame.lack.kind == "unnamed":
            own = self.blame.lack.raised
            return any(
                (each.kind, each.frames[-1:]) == (own.kind, own.frames[-1:]) for each in other.traceback
            )
        if self.blame and other.lack and self.blame.lack.kind == other.lack.kind == "module":
            return f"{self.blame.lack.module}.".startswith(f"{other.lack.module}.")
        if self.blame:
            return other.lack is not None and other.lack.what == self.blame.lack.what
        return any(finding.cause == self.reading.findings[0].cause for finding in other.findings)


def read_failure(output: str, interpreter: Interpreter) -> Failure:
    """By the RECORDs alone, so it also serves for a run with other packages in front of the environment's."""
    return _blamed_in(_read(output, interpreter), interpreter)


def question_output(output: str, interpreter: Interpreter) -> Failure:
    return questioned(_read(output, interpreter), interpreter)


def questioned(
    reading: Reading, interpreter: Interpreter, began: float | None = None, is_plugins: bool = False
) -> Failure:
    """Asks the environment's Python about the last error. The program `began` so many seconds ago."""
    reading = _behind_a_swallowed_import(reading, interpreter)
    failure = _blamed_in(reading, interpreter)
    lack, owners, environment = reading.lack, failure.owners, interpreter.environment
    if not (lack and owners) or any(found.cause == "abi-mismatch" for found in failure.reading.findings):
        return failure
    provider = owners.module or next(iter(owners.definers), "")
    alone = question_for(Blame(lack, "", provider, ()), owners) if provider or lack.module else None
    interpreter.progress.step(f"Asking {environment.python} about {lack.what}")
    answers = interpreter.answers(lack, owners, alone, began)
    inquiry = Inquiry(lack, owners, answers, environment, failure.blame)
    failure.is_plugins = is_plugins
    if answers.requirements_file:
        failure.declared = Declared(
            answers.requirements_file, answers.requirements, environment, answers.checkout_day
        )
    for name in _SHOWN_BY_ANSWERS:
        if (judge := cause_named(name).judge_answers) and (judged := judge(inquiry)):
            found, failure.blame = judged
            failure.reading = with_finding(reading, replace(found, cause=name), lack.raised)
            return failure
    failure.blame = settled_blame(inquiry, is_plugins)
    failure.reading = with_blame(reading, failure.blame, environment)
    if not failure.blame:
        failure.notes = _about_the_program(inquiry)
    return failure


def _about_the_program(inquiry: Inquiry) -> list[str]:
    if meant := slip_in(inquiry):
        return [f"That looks like a typing error for {meant}."]
    if inquiry.answers.own.endswith(".py"):
        return [f"{inquiry.lack.top} is the program's own module, in {inquiry.answers.own}."]
    if inquiry.answers.is_there:
        return [
            f"{inquiry.environment.python} finds {inquiry.lack.what} now. The program may have run in another Python."
        ]
    return []


def _read(output: str, interpreter: Interpreter) -> Reading:
    return read_chunks(
        [output.encode(errors="replace")], known_facts(interpreter.context, interpreter.environment)
    )


def _behind_a_swallowed_import(reading: Reading, interpreter: Interpreter) -> Reading:
    """The reading of that import's failure, as if nothing had caught it."""
    raised = reading.traceback[0] if reading.traceback else None
    if not (raised and (output := interpreter.swallowed(raised))):
        return reading
    hidden = _read(output, interpreter)
    why = f"{raised.frames[-1].in_site or raised.frames[-1].path} went on after `{output.splitlines()[0]}` had failed"
    findings = [
        replace(f, evidence=[why], line=raised.line, line_number=raised.line_number) for f in hidden.findings
    ]
    lack: Lack | None = hidden.lack
    if lack:
        frames = raised.frames + tuple(frame for frame in lack.raised.frames if frame.in_site)
        whole = replace(lack.raised, frames=frames, line=raised.line, line_number=raised.line_number)
        lack = lack._replace(raised=whole, why=why)
    return replace(reading, findings=findings, lack=lack) if lack or findings else reading


def _blamed_in(reading: Reading, interpreter: Interpreter) -> Failure:
    lack, environment = reading.lack, interpreter.environment
    # A traceback of nothing but a smoke stage's own frames has no files to look up.
    if lack is None or not (reading.findings or any(f.in_site or f.is_own for f in lack.raised.frames)):
        return Failure(reading, interpreter)
    owners = interpreter.owners(lack)
    if not owners.files and any(frame.in_site for frame in lack.raised.frames):
        # The log is from another environment.
        return Failure(reading, interpreter)
    blamed = blame(lack, owners, environment)
    if blamed and not blamed.unmet and any(found.cause == "abi-mismatch" for found in reading.findings):
        # The scan judges that from the libraries, and has its own fixes.
        return Failure(reading, interpreter, owners)
    return Failure(with_blame(reading, blamed, environment), interpreter, owners, blamed)
