"""A temporary folder that goes away even when doctor is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from doctor.remote.system import native
from doctor.smoke.asking import bytecode_folder
from doctor.transport.payload import script


@contextmanager
def scratch_folder(inside: str | None = None) -> Iterator[str]:
    folder = tempfile.mkdtemp(prefix="doctor-", dir=inside)
    # The shell waits for its input to close, which the end of doctor does too.
    command = ["sh", "-c", 'read -r _; rm -rf -- "$0" || { sleep 5; rm -rf -- "$0"; }', folder]
    quiet = subprocess.DEVNULL
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        command = [sys.executable, *script("remove_at_end"), native.whole(folder)]
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, **apart) as remover:
        try:
            yield folder
        finally:
            # After Ctrl+C, Popen alone would not wait for it.
            remover.communicate()


@contextmanager
def shared_bytecode() -> Iterator[None]:
    """Within it, the checks on this machine compile each source once between them."""
    with ExitStack() as stack:
        if not bytecode_folder.get():
            with suppress(OSError):
                stack.callback(
                    bytecode_folder.reset, bytecode_folder.set(stack.enter_context(scratch_folder()))
                )
        yield
