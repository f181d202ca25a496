"""Runs the directions of a proxied connection at once. No task outlives the call that started it."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

Work = Coroutine[Any, Any, object]


async def until_first_ends(*work: Work) -> None:
    """Run the coroutines until one ends, cancel the others, and raise what that one raised."""
    await _run(work, asyncio.FIRST_COMPLETED)


async def until_all_end(*work: Work) -> None:
    """Run the coroutines until all have ended. If one raises, cancel the others and raise its error."""
    await _run(work, asyncio.FIRST_EXCEPTION)


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and return when all have ended. Their errors are not raised."""
    cancelled = list(tasks)
    for task in cancelled:
        task.cancel()
    await asyncio.gather(*cancelled, return_exceptions=True)


async def _run(work: Sequence[Work], return_when: str) -> None:
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=return_when)
    finally:
        await cancel_and_wait(tasks)
    # If several failed at once, the order of the arguments decides which error is raised.
    for task in tasks:
        if task in done:
            task.result()
