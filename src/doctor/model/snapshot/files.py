"""Saves and opens snapshots."""

import json
import os
from collections.abc import Iterator
from typing import Any

from doctor.model.codec import ShapeError, decode, encode
from doctor.model.errors import UsageError
from doctor.model.reading import read_text
from doctor.model.snapshot.machine import FORMAT, Machine, Snapshot
from doctor.model.snapshot.pool import Pool
from doctor.model.text import redacted

SIZE_LIMIT = 256 * 2**20
# A parsed value takes up to 70 bytes however short its text is. Without white space, real snapshots have over 20.
_FEWEST_BYTES_PER_VALUE = 10
_KINDS_OF_FORMAT_1 = ("host", "container", "image", "service")


def dumps(snapshot: Snapshot) -> str:
    return "".join(pieces_of(snapshot))


def pieces_of(snapshot: Snapshot) -> Iterator[str]:
    """Its text, a machine at a time."""
    yield f'{{\n "format": {snapshot.format},\n "machines": ['
    for index, machine in enumerate(snapshot.machines):
        text = json.dumps(redacted(encode(machine)), indent=1)
        yield ("," if index else "") + f"\n{text}".replace("\n", "\n  ")
    yield "\n ]\n}\n"


def save(snapshot: Snapshot, path: str) -> None:
    # A device such as /dev/stdout cannot be replaced, only written to.
    in_place = os.path.exists(path) and not os.path.isfile(path)
    destination = path if in_place else os.path.realpath(path)
    written = destination if in_place else f"{destination}.{os.getpid()}.part"
    try:
        with open(written, "w", encoding="ascii") as file:
            file.writelines(pieces_of(snapshot))
        if not in_place:
            os.replace(written, destination)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if not in_place and os.path.exists(written):
            os.remove(written)


def load(path: str) -> Snapshot:
    try:
        return loads(read_text(path, f"the snapshot {path}", SIZE_LIMIT))
    except MemoryError:
        raise UsageError(f"There is not enough memory to open the snapshot {path}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not a usable snapshot: {error}.") from error


def loads(text: str) -> Snapshot:
    """Raises ValueError with the reason. Text around the JSON, such as a Markdown fence, is passed over."""
    if (start := text.find("{")) < 0:
        raise ValueError("it holds no JSON object" if text.strip() else "it is empty")
    if (values := sum(map(text.count, ",[{"))) > max(2**20, len(text) // _FEWEST_BYTES_PER_VALUE):
        raise ValueError(f"it holds over {values - 1:,} values with next to nothing in them")
    pool = Pool()
    # Each machine's large facts are shared as soon as it is parsed, so that a fleet's are never all in memory.
    parser = json.JSONDecoder(object_hook=lambda each: pool.share(each) if "environments" in each else each)
    try:
        document, _ = parser.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is broken or cut off at line {error.lineno}") from error
    except RecursionError as error:
        raise ValueError("its JSON is nested too deeply") from error
    if "targets" in document and "schema" in document:
        raise ValueError("it is a report; `doctor snapshot -o FILE` makes a snapshot")
    if "format" not in document:
        raise ShapeError("is missing", "format")
    if isinstance(document["format"], int) and document["format"] > FORMAT:
        raise ValueError(f"it has format {document['format']}, which needs a newer doctor")
    if isinstance(document.get("machines"), list):
        document["machines"] = list(map(_readable, document["machines"]))
    snapshot = decode(Snapshot, document)
    if not snapshot.machines:
        raise ValueError("it holds no machine")
    return snapshot


def _readable(machine: Any) -> Any:
    """A machine of a kind that a later release added may have facts in forms that this one does not know."""
    if not isinstance(machine, dict) or machine.get("kind", "host") in _KINDS_OF_FORMAT_1:
        return machine
    try:
        decode(Machine, machine)
    except ShapeError as error:
        kept = {key: machine[key] for key in ("id", "name", "kind", "parent") if key in machine}
        return {**kept, "unreachable": f"A newer doctor is needed to read it: {error}."}
    return machine
