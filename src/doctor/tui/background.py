"""Runs slow work away from the keys, and stops it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from doctor.progress import Cancelled, Progress

Result = TypeVar("Result")


class Stoppable(Progress):
    def __init__(self, changes: bool = False) -> None:
        # Whether the work changes a place.
        self.changes = changes
        self.ended = asyncio.Event()
        self.has_skipped_busy_host = False
        self._stop = threading.Event()

    def stop(self) -> None:
        self._stop.set()

    def refused_without(self, flag: str) -> str:
        """The app has keys where the command line has flags."""
        if flag == "--yes":
            return "Nothing was installed."
        self.has_skipped_busy_host = True
        return "To fix it anyway, press b in the preview."

    def checkpoint(self) -> None:
        if self._stop.is_set():
            raise Cancelled


async def in_background(work: Callable[[], Result]) -> Result:
    """On a daemon thread: Textual's own thread workers would make quitting wait for a dead host."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        # The event loop may be gone by the time that the work ends.
        with contextlib.suppress(RuntimeError):
            try:
                result = work()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
