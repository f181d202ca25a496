"""Starts the tasks that serve a guest's traffic, and logs their failures.

These tasks do not use `hullbox.tasks`, which logs an error's message. Here a message could quote a header, and so a
credential. A failed task is not restarted: its connection or stream is closed, and the guest can try again.
"""

import asyncio
import logging
import socket
import traceback
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger(__name__)


def start(work: Coroutine[Any, Any, None], guest: socket.socket | None) -> asyncio.Task[None]:
    """Start the work, and close the guest's socket when it ends."""

    # The task cannot close the socket itself, since a task that is cancelled at once never begins.
    def on_done(task: asyncio.Task[None]) -> None:
        if guest:
            guest.close()
        log_failure(task)

    task = asyncio.create_task(work)
    task.add_done_callback(on_done)
    return task


def log_failure(task: asyncio.Task[None]) -> None:
    """If the finished task raised an error, log its type and traceback but not its message."""
    error = None if task.cancelled() else task.exception()
    if error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("Traceback of a %s in the gateway:\n%s", type(error).__name__, frames)
