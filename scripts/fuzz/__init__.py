"""Readers of damaged input. Each may give a result or its own error."""

from scripts.fuzz.binaries import elf_reader, fatbin_reader, model_reader, pe_reader, wheel_reader
from scripts.fuzz.texts import checkout_reader, dockerfile_reader, log_reader, project_reader, snapshot_reader

READERS = [
    elf_reader, fatbin_reader, pe_reader, wheel_reader, model_reader,
    snapshot_reader, log_reader, project_reader, dockerfile_reader, checkout_reader,
]  # fmt: skip
