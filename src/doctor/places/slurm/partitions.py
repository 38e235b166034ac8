"""Which jobs to ask a partition for: one for each kind of GPU in it, or for each node that was named."""

import re
from collections import defaultdict
from collections.abc import Sequence

from doctor.knowledge.gpus import find_model
from doctor.model.errors import UsageError
from doctor.model.structs import Frozen
from doctor.model.text import did_you_mean
from doctor.places.slurm.client import Client
from doctor.transport.host_ranges import fold

# Enough for a fix with its download and two smoke tests.
_MINUTES = 30
_OUT_OF_SERVICE = r"down|drain|fail|maint|inval|future|unk|.*\*"
_ASKS_FOR_GPUS = r"(?:^| )(?:--gpus|-G|--(?:gres|tres-per-\w+)[= ](?:\S*[,/:])?gpu\b)"
# The MiB in which torch and a server start. A job with less is killed where Slurm enforces the limit.
_MEMORY = 16384
# Before it, `srun --overlap` shared only CPUs, so a step would wait for the GPU of the step that holds the job.
_OLDEST_SLURM = (22, 5)
_CHOOSES_NODES = r"--nodelist|--nodes|--constraint|--exclude|--reservation|-[wNCx]"


class Wanted(Frozen):
    """One job."""

    # The nodes that it may get.
    nodes: list[str]
    options: list[str]
    # Why it could never start.
    refusal: str = ""
    # Whether one of those nodes has a GPU free, as far as Slurm tells.
    can_start: bool = True
    # What sets it apart from another job on the same nodes.
    own_gres: str = ""


class _Node(Frozen):
    name: str
    # The type of each kind of GPU that Slurm counts there; "" for one that has no type.
    gpu_types: list[str]
    # The features that name a GPU.
    gpu_features: tuple[str, ...]
    # Empty while it takes jobs.
    trouble: str


def jobs_for(
    client: Client, partition: str, named: Sequence[str], own_options: Sequence[str]
) -> list[Wanted]:
    rows = _of_nodes(client, partition, "%N", "%G", "%f", "%T", "%l", "%E")
    if not rows:
        hint = did_you_mean(partition, [name for (name,) in client.rows("sinfo", fields=["%R"])])
        raise UsageError(f"Slurm has no partition {partition}. {hint}`sinfo` lists them.")
    nodes = {row[0]: _node(*row) for row in rows}
    if strangers := [name for name in named if name not in nodes]:
        raise UsageError(f"The partition {partition} has no node {strangers[0]}.")
    common = [f"--partition={partition}", f"--time={min(_MINUTES, _minutes(rows[0][4]))}"]
    asks_for_gpus = bool(re.search(_ASKS_FOR_GPUS, " ".join(own_options)))
    if not any(word.startswith("--mem") and not word.startswith("--mem-bind") for word in own_options):
        common += _memory_options(client, partition)
    # Of two --gres, srun takes the last.
    other_gres = re.findall(r"(?:^| )--gres[= ](\S+)", " ".join(own_options))[-1:]
    version = re.search(r"(\d+)\.(\d+)", client.output("srun", "--version"))
    is_too_old = version and (int(version[1]), int(version[2])) < _OLDEST_SLURM
    with_gpus = [node for node in nodes.values() if node.gpu_types] or list(nodes.values())

    free = _with_a_free_gpu(client, partition) if len(nodes) > 1 else set(nodes)

    def job(members: list[_Node], gpu_type: str | None, choice: list[str]) -> Wanted:
        gpu = f"gpu:{gpu_type}:1".replace("::", ":")
        gres = [] if gpu_type is None or asks_for_gpus else [f"--gres={','.join([*other_gres, gpu])}"]
        names = [node.name for node in members]
        refusal = f"{names[0]} is {members[0].trouble}." if all(node.trouble for node in members) else ""
        if refusal and len(names) > 1:
            refusal = f"None of {fold(names)} takes jobs. {refusal}"
        if version and is_too_old and (gres or asks_for_gpus):
            refusal = (
                f"Slurm {version[0]} cannot share a GPU between steps, which takes 22.05. "
                "Start a job yourself, and name it with --job."
            )
        is_second = gpu_type and any(node.gpu_types[0] != gpu_type for node in members)
        own_gres = "".join(gres) if is_second else ""
        options = [*common, *choice, *own_options, *gres]
        return Wanted(names, options, refusal, bool(free.intersection(names)), own_gres)

    if named:
        return [job([nodes[n]], next(iter(nodes[n].gpu_types), None), [f"--nodelist={n}"]) for n in named]
    if asks_for_gpus or any(re.match(_CHOOSES_NODES, word) for word in own_options):
        return [job(list(nodes.values()), "" if all(node.gpu_types for node in with_gpus) else None, [])]
    kinds: dict[tuple[str | None, tuple[str, ...]], list[_Node]] = defaultdict(list)
    for node in with_gpus:
        types: Sequence[str | None] = node.gpu_types
        for own_type in types or [None]:
            kinds[own_type, () if own_type else node.gpu_features].append(node)
    jobs = []
    for (gpu_type, _), members in kinds.items():
        others = sorted(nodes.keys() - {node.name for node in members})
        must_exclude = others and len(kinds) > 1 and not gpu_type
        jobs.append(job(members, gpu_type, [f"--exclude={fold(others)}"] if must_exclude else []))
    return jobs


def _of_nodes(client: Client, partition: str, *fields: str) -> list[list[str]]:
    return client.rows("sinfo", "--Node", f"--partition={partition}", fields=list(fields))


def _memory_options(client: Client, partition: str) -> list[str]:
    """None where the site's default is enough, or follows the GPU."""
    settings = client.output("scontrol", "show", "partition", partition)
    settings += client.output("scontrol", "show", "config")
    default = re.search(r"DefMemPer(?:CPU|Node) *= *(\d+)", settings)
    if not default or "PerGPU=" in settings:
        return []
    sizes = _of_nodes(client, partition, "%m")
    limits = map(int, re.findall(r"MaxMemPerNode *= *([1-9]\d*)", settings))
    wanted = min([_MEMORY, *limits, *(int(size) // 2 for (size,) in sizes if size.isdecimal())])
    return [f"--mem={wanted}M"] if 0 < int(default[1]) < wanted else []


def _with_a_free_gpu(client: Client, partition: str) -> set[str]:
    def count(gres: str) -> int:
        return sum(map(int, re.findall(r"gpu(?::[^:,]*){0,2}:(\d+)(?:[(,]|$)", gres.strip())))

    rows = _of_nodes(client, partition, "NodeList", "Gres", "GresUsed")
    return {name for name, gres, used in rows if count(used) < count(gres)}


def _node(name: str, gres: str, features: str, state: str, _limit: str, reason: str) -> _Node:
    # gpu:4, gpu:a100:4(S:0-1)
    entries = (entry.split(":") for entry in re.sub(r"\([^)]*\)|:no_consume", "", gres).split(","))
    types = [each[1] if len(each) > 2 else "" for each in entries if each[0] == "gpu" and each[-1] != "0"]
    why = f" ({reason})" if reason not in ("", "none") else ""
    trouble = f"{state.rstrip('*~#!%$@^-')}{why}" if re.match(_OUT_OF_SERVICE, state) else ""
    if trouble and not re.match(_OUT_OF_SERVICE, state.rstrip("*")):
        trouble = "not responding"
    named = tuple(sorted(each for each in features.split(",") if each[:1].isalpha() and find_model(each)))
    return _Node(name, list(dict.fromkeys(types)), named, trouble)


def _minutes(limit: str) -> int:
    """Of `[days-][hours:]minutes:seconds`."""
    parts = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not parts:
        return _MINUTES
    days, hours, minutes = (int(part or 0) for part in parts.groups())
    return max(1, (days * 24 + hours) * 60 + minutes)
