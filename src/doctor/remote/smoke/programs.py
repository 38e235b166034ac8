"""Runs the program of `doctor run` where there is no terminal to give it."""

from __future__ import annotations

import codecs
import os
import threading
from functools import partial

from doctor.remote.runtime import bootstrap
from doctor.remote.runtime.facts import Facts, describe
from doctor.remote.system import children, interpreters, processes
from doctor.remote.system.launch import Launch

# Something that it left in the background may hold the pipe open.
_LAST_OUTPUT_SECONDS = 2


def stream(request: Facts) -> Facts:
    """Replies with each block of its output and of its errors, and last with the exit status."""
    children.end_with_caller(request["seconds"])
    variables, user = dict(os.environ), None
    if request["python"]:
        launch = Launch(request["python"], processes.applications())
        variables, user = launch.variables, launch.user
        variables["PATH"] = interpreters.activated_path(launch.python, variables)
    variables.update(PYTHONFAULTHANDLER="1", PYTHONUNBUFFERED="1")
    decoders = {is_error: codecs.getincrementaldecoder("utf-8")("replace") for is_error in (False, True)}
    one_at_a_time, (reading, writing) = threading.Lock(), os.pipe()

    def send(is_error: bool, block: bytes) -> None:
        with one_at_a_time:
            bootstrap.reply({"output": decoders[is_error].decode(block), "is_error": is_error})

    def send_errors() -> None:
        for block in iter(partial(os.read, reading, 2**16), b""):
            send(True, block)

    errors = threading.Thread(target=send_errors, daemon=True)
    errors.start()
    words, seconds, send_output = request["words"], request["seconds"], partial(send, False)
    try:
        outcome = children.run(words, seconds, variables, user=user, watch=send_output, errors=writing)
    except OSError as error:
        return {"error": describe(error)}
    finally:
        os.close(writing)
        errors.join(_LAST_OUTPUT_SECONDS)
        one_at_a_time.acquire()
    return {"status": outcome.status}
