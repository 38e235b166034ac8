"""A kernel or model cache cannot be written, or cannot hold programs.

Triton, vLLM and FlashInfer compile kernels into the home folder, and load them from there. Models are downloaded
there too. This fails if the user has no home folder, or if the file system is read-only, full, or mounted with
`noexec`.

It shows as "Permission denied: '/.triton'", or as "failed to map segment from shared object".

Give the program a `HOME` that it can write, or move the cache with `TRITON_CACHE_DIR`, `XDG_CACHE_HOME` or `HF_HOME`.

`doctor --fix` moves the cache into the environment's `.doctor` folder, or in a container to `/tmp`.
"""

import posixpath
from collections.abc import Iterator

from doctor.advice.patches import patch_commands, patch_values
from doctor.causes import Cause
from doctor.model.findings import Finding, Observation
from doctor.model.snapshot.environment import Environment
from doctor.model.snapshot.pod import Pod
from doctor.stack.context import CheckContext

_NEW_HOME = "/var/lib/home"
_FAULTS = {
    "denied": "cannot be written",
    "full": "is on a full disk",
    "file": "has a file in its way",
    "noexec": "is on a file system that is mounted noexec",
}


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    container = context.machine.container
    # The probe's copy of a container that is not running has other mounts.
    if not context.has_gpu or (container and container.state != "running"):
        return
    for cache in environment.caches:
        holds_models = cache.package == "huggingface-hub"
        if not cache.fault or (cache.fault == "noexec" and holds_models):
            continue
        # A filled cache is often shared read-only on purpose.
        if cache.fault == "denied" and not cache.is_empty:
            continue
        values = {"cache_variable": cache.variable, "cache_package": cache.package}
        if cache.is_empty or not holds_models:
            in_container = container or context.machine.platform.in_container
            key, folder = ("cache_folder", "/tmp") if in_container else ("cache_beside", "cache")
            values[key] = posixpath.join(folder, f"{cache.package}-cache")
        yield Finding(
            "error"
            if environment.server and not holds_models and cache.package != "flashinfer-python"
            else "warning",
            f"The cache of {cache.package} {_FAULTS.get(cache.fault, 'cannot be used')}.",
            [f"the cache is {cache.path}", f"{cache.variable} can name another folder"],
            cache.package,
            values=values,
        )


def check_pod(context: CheckContext, pod: Pod) -> Iterator[Observation]:
    """From the spec, for a pod that could not be probed. In any other, the probe has tried each cache."""
    if not context.machine.unreachable:
        return
    is_logged = "cache-unwritable" in context.logged_errors
    homes = [pod.home] if pod.home else ["/root", "/home"]
    has_volume = any(
        f"{mount}/".startswith(f"{each}/") or f"{each}/".startswith(f"{mount.rstrip('/')}/")
        for mount in pod.writable_mounts
        for each in homes
    )
    if pod.has_read_only_root and (is_logged or (pod.gpus and not has_volume and not pod.moves_caches)):
        why = "its root file system is read-only"
    elif pod.user and not pod.home and is_logged:
        why = f"it runs as user {pod.user}, and its spec sets no HOME"
    else:
        return
    if pod.home in pod.writable_mounts:
        return
    folder = pod.home if pod.home.strip("/") else _NEW_HOME
    container = {
        "env": [{"name": "HOME", "value": folder}],
        "volumeMounts": [{"name": "doctor-home", "mountPath": folder}],
    }
    commands = [
        "# The new folder starts empty: a model that the image keeps in its home is downloaded again.",
        *patch_commands(pod, container, volumes=[{"name": "doctor-home", "emptyDir": {}}]),
    ]
    summary = "The pod has no home folder that it can write kernels and models to."
    values = patch_values("Give the pod a home folder on a volume.", commands)
    yield Finding("error" if is_logged else "warning", summary, [why], values=values)


CAUSE = Cause(__doc__, check_environment=check_environment, check_pod=check_pod)
