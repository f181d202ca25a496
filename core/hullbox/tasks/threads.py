"""Runs long blocking work in threads of its own, so that short work in asyncio's default threads never waits for it."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MAX_LONG_THREADS = min((os.cpu_count() or 1) + 4, 32)
_long_threads = ThreadPoolExecutor(MAX_LONG_THREADS, thread_name_prefix="long-work")


async def to_long_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Do what `asyncio.to_thread` does, for work that reads or writes a whole disk or a guest's whole memory."""
    return await asyncio.get_running_loop().run_in_executor(_long_threads, partial(work, *arguments, **options))
