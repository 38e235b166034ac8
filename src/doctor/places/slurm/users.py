"""Finds the person's running jobs that use an environment."""

from doctor.model.errors import TransportError
from doctor.model.snapshot.environment import Environment
from doctor.model.structs import Frozen
from doctor.model.text import listed
from doctor.places.slurm.client import nodes_in
from doctor.places.slurm.jobs import Job, own_job_ids
from doctor.places.slurm.nodes import AT_ONCE
from doctor.places.slurm.steps import StepTransport
from doctor.transport.fan_out import fan_out

_ENTRY = "doctor.remote.system.sharing:users_in_job"
_MOST_JOBS = 64


class Users(Frozen):
    # Set when a job uses it.
    refusal: str = ""
    # Set when one may, which could not be asked.
    doubt: str = ""


def users_of(environment: Environment, own: Job) -> Users:
    """Each job is asked in a step of its own. Slurm lets nobody into other people's jobs."""
    client = own.client
    request = {"prefix": environment.prefix if environment.kind != "system" else "", "site": environment.site}

    def ask(job: Job) -> dict[str, object]:
        step = StepTransport(job, job.nodes, [environment.python])
        replies = step.call_all(_ENTRY, request, client.seconds)
        has_failed = any(isinstance(reply, TransportError) for reply in replies.values())
        return {} if has_failed and job.why_ended() else replies

    try:
        rows = client.rows("squeue", "--all", "--me", "--states=RUNNING", fields=["%A", "%N"])
        jobs = [Job(client, job_id, nodes_in(names)) for job_id, names in rows if job_id not in own_job_ids()]
    except TransportError as error:
        return Users(doubt=f"A job may be using this environment: {error}")
    unasked = [job.id for job in jobs[_MOST_JOBS:]]
    for job, replies in zip(jobs, fan_out(ask, jobs[:_MOST_JOBS], AT_ONCE), strict=False):
        for node, reply in replies.items():
            if not isinstance(reply, list):
                unasked.append(job.id)
            elif reply:
                return Users(
                    f"Job {job.id} is using {environment.name} (process {reply[0]} on {node}). "
                    "Try again when it has ended."
                )
    some = listed(list(dict.fromkeys(unasked))[:5])
    return Users(doubt=f"Job {some} could not be asked whether it uses this environment." if some else "")
