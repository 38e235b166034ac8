"""Runs each stage in the environment's Python, with a deadline, and keeps what they write out of it."""

from __future__ import annotations

import gc
import os
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Iterator

from doctor.remote.runtime import bootstrap, secrets
from doctor.remote.runtime.facts import Facts, describe
from doctor.remote.smoke import bytecode, excuses, offline, schedule
from doctor.remote.system import children, interpreters, native, processes, rights
from doctor.remote.system.launch import Launch

STAGE_ENTRY = f"{__name__}:run_stage"
_KEPT_OUTPUT = 2**16
_LONGEST_DETAIL = 1000
_MAY_NEED_A_GPU = ("entry_points", "loading", "computation")
_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
# The next two are for our own stages alone. The person's command keeps its caches and its network.
_APPLICATIONS_FOLDERS = (
    "FLASHINFER_WORKSPACE_BASE", "TVM_FFI_CACHE_DIR", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "SGLANG_CACHE_DIR",
    "CUPY_CACHE_DIR", "YOLO_CONFIG_DIR", "MPLCONFIGDIR",
)  # fmt: skip


def main(request: Facts) -> None:
    for part in request["parts"]:
        secrets.learn(part["command"])
    with prepared(request, 2 * sum(part["seconds"] for part in request["parts"])) as (launch, inputs):
        for part, result in schedule.results(request["parts"], inputs, partial(_results, launch, inputs)):
            # Only here are the target's own secrets known.
            result["detail"] = secrets.redact(result["detail"])[:_LONGEST_DETAIL]
            result["output"] = secrets.redact(result.get("output", "")[-2 * _KEPT_OUTPUT :])[-_KEPT_OUTPUT:]
            bootstrap.reply({**result, "stage": part["stage"]})


def answers(request: Facts) -> Facts:
    """All that one module replies in the environment's Python, also where it then crashes or fails."""
    with prepared(request, request["limit"]) as (launch, inputs):
        inputs["asked"] = {**request["asked"], "now": time.time()}
        outcome = launch.call(STAGE_ENTRY, {"module": request["module"], "inputs": inputs}, request["limit"])
    return {key: value for reply in outcome.replies if "status" not in reply for key, value in reply.items()}


@contextmanager
def prepared(request: Facts, seconds: float) -> Iterator[tuple[Launch, Facts]]:
    """How to start the environment's Python, and what a stage is told. Its scratch folder goes at the end."""
    launch = Launch(request["python"], processes.applications())
    secrets.known_values().update(secrets.values_in(launch.variables))
    scratch = _scratch_folder(launch.user)
    children.end_with_caller(seconds + 60, lambda: shutil.rmtree(scratch, ignore_errors=True))
    # As when the environment is activated: FlashInfer looks for ninja there.
    search_path = interpreters.activated_path(launch.python, launch.variables)
    launch.variables.update(PATH=search_path, PYTHONDONTWRITEBYTECODE="1", PYTHONFAULTHANDLER="1")
    if request.get("overlay"):
        paths = (request["overlay"], launch.variables.get("PYTHONPATH"))
        launch.variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        if scratch:
            # An empty cache also means that a kernel is really compiled.
            launch.variables.update((name, os.path.join(scratch, name.lower())) for name in _CACHES)
        # Another user's Python must not write what ours would run.
        shared = request.get("bytecode") if launch.user is None else None
        yield launch, {**request["inputs"], "scratch": scratch, "bytecode": shared or scratch}
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def run_stage(request: Facts) -> Facts:
    """The entry in the environment's own Python. A stage module has `run(inputs) -> result`."""
    _set_up(request["inputs"])
    return _outcome(request["module"], request["inputs"])


def run_together(request: Facts) -> None:
    """The entry for stages that share their imports. A stage for which it does not reply has to run alone."""
    stages = request["stages"]
    _set_up(stages[0]["inputs"])
    if request["base"]:
        import_module(request["base"])
        stages = [stage for stage in stages if not _passes_in_a_fork(stage)][:1]
    for stage in stages:
        result = _outcome(stage["module"], stage["inputs"])
        # A later failure may be due to what ran before it.
        if result["status"] == "passed" or stage is stages[0]:
            bootstrap.reply({**result, "number": stage["number"]})
        if result["status"] != "passed":
            return


def _passes_in_a_fork(stage: Facts) -> bool:
    """Only a pass is replied. Its output is dropped, or it would be read as part of another stage's failure."""
    if child := os.fork():
        return not os.waitpid(child, 0)[1]
    try:
        output, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        if (result := _outcome(stage["module"], stage["inputs"]))["status"] == "passed":
            sys.stdout.flush()
            os.dup2(output, 1)
            bootstrap.reply({**result, "number": stage["number"]})
            os._exit(0)
    finally:
        os._exit(1)


def _set_up(inputs: Facts) -> None:
    os.environ.update(offline.VARIABLES)
    # Importing makes millions of objects that stay, and the collector would go through them again and again.
    gc.set_threshold(100_000)
    if inputs["scratch"]:
        bytecode.keep_in(inputs["bytecode"])
        for name in _APPLICATIONS_FOLDERS:
            os.environ[name] = os.path.join(inputs["scratch"], name.lower())
            os.makedirs(os.environ[name], exist_ok=True)


def _outcome(module: str, inputs: Facts) -> Facts:
    try:
        result: Facts = import_module(f"{__package__}.{module}").run(inputs)
    except (Exception, SystemExit) as error:
        if inputs["why_cpu"] and module in _MAY_NEED_A_GPU and excuses.lacks_a_gpu(error):
            return {
                "status": "skipped",
                "detail": f"{inputs['subject']} needs a GPU, and {inputs['why_cpu']}",
            }
        traceback.print_exc()
        sys.stderr.flush()
        return {"status": "failed", "detail": gist(error)}
    if result.get("status") == "passed":
        result["imported"] = [
            name for name, each in list(sys.modules.items()) if each is not None and "." not in name
        ]
    return result


def _results(launch: Launch, inputs: Facts, parts: list[Facts]) -> list[Facts]:
    stages = [
        {"number": number, "module": part["module"], "inputs": {**inputs, **part}}
        for number, part in enumerate(parts)
    ]
    shared = {}
    try:
        if len(parts) > 1:
            request = {"stages": stages, "base": "" if parts[0]["subject"] else "torch"}
            outcome = launch.call(f"{__name__}:run_together", request, max(part["seconds"] for part in parts))
            shared = {reply.pop("number"): _with_output(reply, outcome) for reply in outcome.replies if reply}
        return [
            shared.get(stage["number"]) or _alone(launch, part, stage) for part, stage in zip(parts, stages)
        ]
    except OSError as error:
        return [{"status": "failed", "detail": describe(error)} for _ in parts]


def _alone(launch: Launch, part: Facts, stage: Facts) -> Facts:
    if not part["command"]:
        outcome = launch.call(STAGE_ENTRY, stage, part["seconds"])
        replies = outcome.replies or [{"status": "failed", "detail": f"Python {outcome.failure}"}]
        return _with_output(replies[-1], outcome)
    outcome = children.run(
        native.shell_command(part["command"]), part["seconds"], launch.variables, user=launch.user
    )
    if outcome.status == 0:
        return {"status": "passed", "detail": f"`{part['command']}` succeeded"}
    return {"status": "failed", "detail": f"`{part['command']}` {outcome.failure}", "output": outcome.text}


def _with_output(result: Facts, outcome: children.Outcome) -> Facts:
    if result["status"] != "failed":
        return result
    if "FLASHINFER_NO_DOWNLOAD is set" in outcome.text:
        why = "FlashInfer would download a kernel, and the smoke test uses no network; flashinfer-cubin has them"
        return {"status": "skipped", "detail": why}
    return {**result, "output": outcome.text}


def _scratch_folder(user: int | None) -> str:
    """Empty where nothing can be written. Triton loads what it builds there, so `noexec` folders come last."""
    home = os.path.expanduser("~") if user is None else rights.home_of(user)
    parents = [*native.temporary_folders(is_large=False), f"{home}/.cache", home]
    for parent in sorted(filter(os.path.isdir, parents), key=native.forbids_programs):
        try:
            folder = tempfile.mkdtemp(prefix="doctor-smoke-", dir=parent)
        except OSError:
            continue
        if user is not None:
            native.give_to(folder, user, -1)
        return folder
    return ""


def gist(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    telling = next((line for line in lines if "fatal" in line or " error: " in line), lines[0])
    return f"{type(error).__name__}: {telling}"
