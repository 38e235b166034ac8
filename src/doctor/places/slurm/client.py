"""Runs Slurm's commands on the login node, and reads what they say."""

from collections.abc import Sequence

from doctor.model.errors import TransportError
from doctor.model.structs import Frozen
from doctor.model.text import shortened
from doctor.transport.base import Completed, Transport

_NOT_FOUND = 127
# Inside a job, srun would take that job's variables for its own options. The person's settings stay.
_OUTSIDE_ANY_JOB = r"""command -v "$1" >/dev/null || exit 127
for name in $([ -z "$SLURM_JOB_ID$SLURM_JOBID" ] || env | sed -n 's/^\(SLURM_[A-Z0-9_]*\)=.*/\1/p'); do
    case $name in SLURM_CONF*|SLURM_JWT|SLURM_ACCOUNT|SLURM_QOS|SLURM_RESERVATION) ;; *) unset "$name";; esac
done
unset SLURM_LABELIO SLURM_STDINMODE SLURM_STDOUTMODE SLURM_STDERRMODE SLURM_UNBUFFEREDIO
unset SINFO_PARTITION SQUEUE_PARTITION SQUEUE_ACCOUNT SQUEUE_STATES SQUEUE_USERS SQUEUE_NAMES SQUEUE_QOS
exec "$@"
"""


class Client(Frozen):
    login: Transport
    seconds: float

    def command(self, *words: str) -> list[str]:
        """To be run on the login node."""
        return ["/bin/sh", "-c", _OUTSIDE_ANY_JOB, "sh", *words]

    def output(self, *words: str) -> str:
        """Empty where the command fails."""
        return self.login.run(self.command(*words), seconds=self.seconds).output.decode(errors="replace")

    def rows(self, program: str, *arguments: str, fields: Sequence[str]) -> list[list[str]]:
        """Of `sinfo` or `squeue`. Only the last field may hold a `|`."""
        # Some fields have only a long name, which another flag takes.
        layout = f"--format={'|'.join(fields)}" if "%" in fields[0] else f"--Format={':|,'.join(fields)}:"
        words = [program, "--noheader", *arguments, layout]
        completed = self.login.run(self.command(*words), seconds=self.seconds)
        if completed.status:
            raise TransportError(self.why_failed(program, completed))
        lines = completed.output.decode(errors="replace").splitlines()
        rows = (line.split("|", len(fields) - 1) for line in lines)
        return [row for row in rows if len(row) == len(fields)]

    def why_failed(self, program: str, completed: Completed) -> str:
        if completed.status == _NOT_FOUND and not completed.errors.strip():
            hint = " Run doctor on a login node, or add --ssh LOGIN_NODE." if self.login.is_local else ""
            return f"There is no `{program}` on {self.login.name}.{hint}"
        # A site's own submit filter explains itself in the lines before srun's last.
        said = [line.rpartition("error: ")[2].strip().rstrip(".") for line in completed.errors.splitlines()]
        reason = ". ".join(list(dict.fromkeys(filter(None, said)))[-4:])
        return f"{program} failed: {shortened(reason, 400) or f'it exited with {completed.status}'}."


def nodes_in(node_list: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return list(NodeSet(node_list, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise TransportError(f"Slurm's list of nodes cannot be read: {error}.") from error
