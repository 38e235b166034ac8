"""Says why `ssh` could not connect, and what to do about it."""

import re

from doctor.model.errors import TransportError
from doctor.model.structs import Frozen
from doctor.model.text import byte_size, shortened
from doctor.remote.runtime.bootstrap import OUT_OF_TIME
from doctor.transport.base import OUTPUT_LIMIT

# ssh's own exit status; any other is the command's.
SSH_FAILED = 255
_LONGEST_REASON = 300


class Silence(Frozen):
    """How an ssh that was to log in and run one command ended without a reply."""

    # Whether the host's shell got as far as the command.
    has_begun: bool
    # None where it had to be ended.
    status: int | None
    said: str
    is_flooded: bool

    def why(self, name: str, seconds: float) -> str:
        last_line = self.said.strip().rpartition("\n")[2].strip()
        if self.is_flooded:
            return f"{name} sent more than {byte_size(OUTPUT_LIMIT)}."
        if self.status is None:
            why = "" if self.has_begun else " Its shell did not get as far as running a command."
            return f"{name} did not answer within {seconds:g} s.{why}"
        if self.status == SSH_FAILED:
            lost = f"The connection to {name} was lost. {last_line}".strip()
            return lost if self.has_begun else why_not_connected(self.said, login_command(name), False)
        if not self.has_begun:
            said = shortened(self.said, _LONGEST_REASON)
            return f"{name} ran no command: {said or f'its shell exited with {self.status}.'}"
        if self.status == OUT_OF_TIME:
            return f"{name} did not answer in time. --timeout SECONDS allows more."
        return last_line or f"The command exited with {self.status}."


def too_slow(name: str, seconds: float) -> TransportError:
    return TransportError(f"ssh could not connect: {name} did not answer within {seconds:g} s.")


def login_command(name: str) -> str:
    login, port = re.fullmatch(r"([^:]*):(\d+)|.*", name).groups()  # type: ignore[union-attr]
    return f"ssh -p {port} {login}" if port else f"ssh {name}"


def could_be_answered(said: str) -> bool:
    """Whether a password, a code, a key's passphrase or a yes to a new host key might have let it in."""
    is_refused = re.search(r"Permission denied \(|Host key verification failed", said)
    return bool(is_refused) and not _is_impostor(said)


def _is_impostor(said: str) -> bool:
    return "IDENTIFICATION HAS CHANGED" in said or "REVOKED HOST KEY" in said


def why_not_connected(said: str, by_hand: str, could_prompt: bool) -> str:
    """`said` is ssh's standard error, and `by_hand` the command that logs in to the host."""
    if _is_impostor(said):
        return f"Its host key is not the one that ssh knows. `{by_hand}` shows the details."
    if "Host key verification failed" in said:
        return f"Its host key is not known. Run `{by_hand}` once, and check the key that it shows."
    if denied := re.search(r"(\S+): Permission denied \(([\w,@.-]+)\)", said):
        refusal = f"The login as {denied[1]} was refused ({denied[2]})."
        if not could_prompt and re.search("password|keyboard-interactive", denied[2]):
            return f"{refusal} A password or code can be typed only on a terminal, for one host."
        return f"{refusal} Check the user name, and that your key is in `ssh-add -l`."
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    # When a jump host or proxy fails, ssh's last words are about a connection to UNKNOWN.
    telling = [line for line in lines if not re.search("UNKNOWN port|^kex_exchange_identification", line)]
    reason = " ".join(f"{line.removeprefix('ssh: ').rstrip('.')}." for line in (telling or lines)[-2:])
    return f"ssh could not connect: {shortened(reason, _LONGEST_REASON) or 'it gave no reason.'}"
