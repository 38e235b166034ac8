"""Reads a container's log since its last start."""

from datetime import datetime, timedelta

from doctor.model.errors import TransportError
from doctor.model.findings import Unknown
from doctor.model.snapshot.machine import Machine
from doctor.places.docker import without_shell
from doctor.places.docker.handle import Handle
from doctor.places.provider import add_log

# A server that stays up after its engine has failed buries that under its requests. So between the two ends,
# a line is kept unless it differs from an earlier one only in its numbers and ids.
_WITHOUT_REPEATS = """{ "$0" logs --since "$1" -- "$2" 2>&1 || echo "@@failed@@"; } | awk '
    NR <= 4000 { print substr($0, 1, 4000); next }
    NR > 8000 && kinds <= 8000 {
        kind = last[NR % 4000]; gsub(/[0-9a-f]*[0-9][0-9a-f]*/, "", kind)
        if (!(kind in seen)) { seen[kind]; print (++kinds > 8000 ? "@@cut@@" : last[NR % 4000]) }
    }
    { last[NR % 4000] = substr($0, 1, 4000) }
    END { for (n = (NR > 8000 ? NR - 3999 : 4001); n <= NR; n++) print last[n % 4000] }'"""


def read_log(handle: Handle, host: Machine, seconds: float) -> None:
    facts = handle.facts
    text = handle.start_error
    if facts.state != "created" and not handle.started_at.startswith("0001"):
        try:
            text = _without_repeats(handle, seconds) + text
        except TransportError as error:
            why = handle.secrets.hide(str(error))
            handle.machine.unknowns.append(Unknown("What its log shows", why, needed=False))
    if "\n@@cut@@\n" in text:
        why = f"It is too long. `{handle.client.program} logs {facts.name} 2>&1 | doctor explain -` reads all of it."
        handle.machine.unknowns.append(Unknown("What the middle of its log shows", why, needed=False))
    add_log(handle.machine, host, handle.secrets.hide(text))


def _without_repeats(handle: Handle, seconds: float) -> str:
    client, name = handle.client, handle.facts.id
    if not client.host.is_posix:
        command = [client.program, "logs", "--since", _since(handle), "--", name]
        return without_shell.without_repeats(command, seconds)
    command = ["sh", "-c", _WITHOUT_REPEATS, client.program, _since(handle), name]
    output = client.host.run(command, seconds=seconds).output.decode(errors="replace")
    if output.endswith("@@failed@@\n"):
        raise TransportError(output.splitlines()[-2:][0])
    return output


def _since(handle: Handle) -> str:
    """The engine notes the start only after it, when a quick program has written its first lines."""
    started, finished = map(datetime.fromisoformat, (handle.started_at, handle.finished_at))
    early = started - timedelta(seconds=1)
    return (finished if early < finished < started else early).isoformat()
