"""Matches the records of a team or of an installed package, after doctor's own have had their say."""

from collections.abc import Mapping
from dataclasses import replace

from doctor.causes import all_causes
from doctor.failures.files import outside_records
from doctor.failures.record import KnownFailure
from doctor.logs.advising import finding_on, last_error_finding
from doctor.logs.matching import message_matches
from doctor.logs.reading import Reading
from doctor.logscan.search import Searcher
from doctor.model.findings import Finding, Unknown


def outside_findings(reading: Reading, files: Mapping[str, str]) -> tuple[list[Finding], list[Unknown]]:
    """`files` has the text of each by its origin. The unknowns name the records that are broken."""
    findings, broken = [], []
    for origin, text in files.items():
        records, faults = outside_records(text, origin, all_causes())
        broken += [
            Unknown("Whether a record matches", f"It was skipped. {why}", needed=False) for why in faults
        ]
        for found in filter(None, (_finding(record, reading) for record in records)):
            mark = f"this is the record {found.record} in {origin}, and not one of doctor's own"
            findings.append(replace(found.with_evidence(mark), subject=found.record))
    return findings, broken


def _finding(record: KnownFailure, reading: Reading) -> Finding | None:
    error, facts = None if reading.went_on else reading.last_error, reading.facts
    if record.errors:
        return last_error_finding([record], error, reading.traceback, facts) if error else None
    for window in reading.endings:
        for hit, match in message_matches(record, Searcher([record.sign]).search([window.text]), facts):
            is_error = record.kind == "error" and not (hit.in_warning or reading.went_on)
            number = window.first_line + hit.line_number - 1
            return finding_on(match, number, hit.line, facts, "error" if is_error else "warning")
    return None
