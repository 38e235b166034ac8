"""The door to the log reader: text in, findings out."""

import re
import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from doctor.advice.log_context import LogContext
from doctor.causes import all_causes
from doctor.failures.files import known_failures
from doctor.failures.record import SIGNS_OF_A_CAUSE, KnownFailure
from doctor.knowledge.gpus import dotted
from doctor.logs.advising import advised, last_error_finding, printed
from doctor.logs.matching import error_matches
from doctor.logs.plugins import about_plugin, own_requirements
from doctor.logs.ranking import Ranking
from doctor.logs.reading import Plugin, Reading
from doctor.logscan.facts import FACTS, facts_in
from doctor.logscan.outcome import (
    USED_GPU,
    WENT_ON,
    Ignored,
    LastError,
    last_complaint,
    last_doubt,
    last_error,
)
from doctor.logscan.plugins import failed_loads
from doctor.logscan.search import Searcher, Sightings
from doctor.logscan.setting import setting_in, settled
from doctor.logscan.signs import Sign
from doctor.logscan.tracebacks import last_traceback
from doctor.model.findings import Finding
from doctor.model.raised import Raised
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.machine import LogLine
from doctor.stack.context import CheckContext
from doctor.tracebacks.blame import Blame, blame
from doctor.tracebacks.missing_names import lack_in

_LINES_AROUND = 12
# A traceback says more about these than a message can.
_OF_A_LACK = ("version-skew", "package-missing")
_BETWEEN_PACKAGES = ("package-conflict", "package-shadowed", "abi-mismatch", *_OF_A_LACK)
# Threads that all built the searcher at once would take as many times as long.
_one_reader = threading.Lock()


def read_text(
    output: str, context: CheckContext | None = None, environment: Environment | None = None
) -> Reading:
    """What a program's output shows, given where it ran. The fixes are manual: text alone never drives a repair."""
    reading = read_chunks([output.encode(errors="replace")], known_facts(context, environment))
    reading.findings = [
        replace(found, fixes=[replace(offer, safety="manual", steps=[]) for offer in found.fixes])
        for found in reading.findings
    ]
    return reading


def read_chunks(chunks: Iterable[bytes], known: dict[str, str] | None = None) -> Reading:
    """`known` are facts that count for more than what the log says."""
    return read_sightings(searcher().search(chunks), known)


def read_sightings(seen: Sightings, known: dict[str, str] | None) -> Reading:
    reading = _read(seen, known)
    error = reading.last_error
    # A traceback through a plug-in that the log ends with may be what has ended the program.
    loads = [
        load
        for load in failed_loads(seen.endings)
        if load.given_up_on or reading.went_on or (error and error.line_number > load.numbers[-1])
    ]

    def is_a_plugins(number: int | None) -> bool:
        return any(number in load.numbers for load in loads)

    if not loads:
        return reading
    if is_over := error is None or is_a_plugins(error.line_number):
        reading = replace(reading, last_error=None, traceback=[], lack=None, went_on=True)
    reading.findings = [
        found
        for found in reading.findings
        if not is_a_plugins(found.line_number) or (found.severity == "error" and not is_over)
    ]
    for load in loads:
        text = "\n".join(text for _, text in load.lines).encode(errors="replace")
        its_own = _read(searcher().search([text]), reading.facts)
        if (lack := its_own.lack) and lack.kind == "name" and not its_own.findings:
            # A plug-in is published code, and no typing error of the person's.
            its_own = with_blame(its_own, Blame(lack, "", lack.top, ()), None)
        plugin = Plugin(load.folder, its_own, [number for number, _ in load.lines])
        reading.plugins.append(plugin)
        for found in plugin.reading.findings[:1]:
            own = printed(own_requirements(plugin, found.cause), LogContext(found.cause, reading.facts))
            reading.findings.append(about_plugin(plugin, replace(found, fixes=[*own, *found.fixes])))
    return reading


def _read(seen: Sightings, known: dict[str, str] | None) -> Reading:
    error = last_error(seen.endings, _ignored())
    raising = last_traceback(seen.endings, error)
    complaint = None if error else last_complaint(seen.endings[-1], _ignored())
    sighted = [failure for failure in known_failures() if failure.sign in seen.of]
    facts = settled(_facts(seen, sighted, error or complaint, raising) | (known or {}))
    ranking = Ranking(sighted, seen, facts, error)
    gpus = [facts["gpu"]] if "gpu" in facts else []
    findings = [replace(advised(f, facts, ranking.matches[f.cause]), gpus=gpus) for f in ranking.findings]
    if complaint and not findings:
        error, raising = complaint, last_traceback(seen.endings, complaint)
    went_on = seen.last(WENT_ON) > (error.position if error else -1)
    is_logged = error and "WARNING" in re.split(r"Error\b|Exception\b", error.line)[0]
    traceback = [] if went_on or is_logged else raising
    lack = lack_in(traceback)
    # Many causes end in a failed import, and each of them says more than that two packages differ.
    if any(found.severity == "error" and found.cause not in _BETWEEN_PACKAGES for found in findings):
        lack = None
    reading = Reading(
        findings, ranking.ruled_out, facts, error, traceback, lack, went_on, ranking.matches, seen.endings
    )
    is_told = any(found.severity == "error" and found.cause not in _OF_A_LACK for found in findings)
    reading = reading if is_told else _with_its_traceback(reading)
    is_open = not went_on and all(found.severity != "error" for found in reading.findings)
    if error and is_open and (ended := last_error_finding(known_failures("error"), error, traceback, facts)):
        others = [other for other in reading.findings if other.cause != ended.cause]
        reading.findings = [replace(ended, gpus=gpus), *others]
    has_used_gpu = any("gpu-hidden" in each.rules_out for each in sighted)
    if not (reading.findings or has_used_gpu):
        reading.doubt = last_doubt(seen.endings[-1])
    return reading


def _facts(
    seen: Sightings, sighted: list[KnownFailure], error: LastError | None, chain: list[Raised]
) -> dict[str, str]:
    always = (each for each in sighted if each.kind == "harmless" and not each.when)
    harmless = {hit.line_number for each in always for hit in seen.hits(each.sign)}
    grave = (each for each in sighted if each.kind in (*SIGNS_OF_A_CAUSE, "wrapper"))
    hits = (hit for each in grave for hit in seen.hits(each.sign))
    failing = [f"{hit.frame}\n{hit.line}" for hit in hits if hit.line_number not in harmless]
    failing += [f"{frame.path}\n{frame.source}" for raised in chain for frame in raised.frames]
    failing += [error.line] if error else []
    return setting_in(seen.sample.decode(errors="replace"), "\n".join(failing)) | facts_in(seen, harmless)


@cache
def _ignored() -> Ignored:
    harmless, wrappers = known_failures("harmless"), known_failures("wrapper")
    return Ignored(*([text for each in kind for text in each.messages] for kind in (harmless, wrappers)))


def _with_its_traceback(reading: Reading) -> Reading:
    """What the traceback shows without an environment to ask."""
    if reading.traceback:
        for cause in all_causes().values():
            judge = cause.judge_traceback
            if judge and (found := judge(reading.traceback, reading.lack, reading.facts)):
                return with_finding(reading, replace(found, cause=cause.id), reading.traceback[0])
    return with_blame(reading, blame(reading.lack), None) if reading.lack else reading


def with_blame(reading: Reading, blamed: Blame | None, environment: Environment | None) -> Reading:
    """The reading with the finding on its last traceback, in place of what the text alone had suggested."""
    if blamed:
        for cause in all_causes().values():
            judge = cause.judge_failure
            if judge and (found := judge(blamed, environment)):
                found = found.with_evidence(*filter(None, [blamed.lack.why]))
                return with_finding(reading, replace(found, cause=cause.id), blamed.lack.raised)
    plugins = [plugin.name for plugin in reading.plugins]
    kept = [f for f in reading.findings if f.cause not in _OF_A_LACK or not f.subject or f.subject in plugins]
    return replace(reading, findings=kept)


def with_finding(reading: Reading, found: Finding, raised: Raised) -> Reading:
    """This finding on the traceback comes first, and takes the place of those that say less about it."""
    place = next((f"in {frame.in_site}" for frame in raised.frames[::-1] if frame.in_site), None)
    evidence = [f"line {raised.line_number}: {raised.line}", *filter(None, [place]), *found.evidence]
    found = replace(found, evidence=evidence, line_number=raised.line_number, line=raised.line)
    message = " ".join(f"{raised.kind}: {raised.message}".split())
    own = [each for each in known_failures("error") if each.cause == found.cause]
    matches = [*error_matches(own, message, [raised], reading.facts), *reading.matches.get(found.cause, ())]
    found = advised(found, reading.facts, matches, message)
    replaced = (*_OF_A_LACK, "package-conflict", "package-shadowed", found.cause)
    plugins = [plugin.name for plugin in reading.plugins]
    others = [other for other in reading.findings if other.cause not in replaced or other.subject in plugins]
    return replace(reading, findings=[found, *others])


def excerpt(text: str, context: CheckContext) -> list[LogLine]:
    """The lines that a verdict on this log needs. The rest stays out of snapshots, since it may hold anything."""
    with _one_reader:
        seen = searcher().search([text.encode(errors="replace")])
        if not read_sightings(seen, known_facts(context)).findings:
            return []
    lines, error = text.split("\n"), last_error(seen.endings, _ignored())
    centres = {hit.line_number for sighting in seen.of.values() for hit in sighting.hits}
    centres |= {len(lines), error.line_number if error else len(lines)}
    wanted = {centre + step for centre in centres for step in range(-_LINES_AROUND, _LINES_AROUND + 1)}
    return [LogLine(at, line) for at, line in enumerate(lines, 1) if at in wanted and line.strip()]


def known_facts(context: CheckContext | None, environment: Environment | None = None) -> dict[str, str]:
    facts: dict[str, str | None] = {}
    if context:
        facts["driver"] = context.driver_version
        platform = context.machine.platform
        seen = {"windows": platform.system == "Windows", "wsl": platform.wsl}
        seen |= {"container": context.machine is not context.host or platform.in_container}
        seen |= {"kubernetes": platform.in_kubernetes and platform.in_container}
        facts |= {name: "yes" for name, is_so in seen.items() if is_so}
        facts["maker"] = None if context.has_gpu else platform.other_maker
        if len(context.gpus) == 1:
            facts |= {"gpu": context.gpus[0].name, "capability": dotted(context.gpus[0].capability)}
    if environment:
        facts |= {"python": environment.python_version, environment.machine: "yes"}
        facts |= {name: found.version for name in ("triton", "vllm") if (found := environment.package(name))}
        facts["mineru_version"] = found.version if (found := environment.package("mineru")) else None
        if environment.torch:
            facts |= {"torch": environment.torch.version, "torch_cuda": environment.torch.cuda}
    return {name: value for name, value in facts.items() if name and value}


def all_signs() -> list[Sign]:
    of_records = (failure.sign for failure in known_failures() if failure.messages)
    return list(dict.fromkeys([*of_records, *(fact.sign for fact in FACTS), WENT_ON, USED_GPU]))


@cache
def searcher() -> Searcher:
    return Searcher(all_signs())
