"""Starts the default Python kernel and loads its libraries, before the server answers and a template is saved."""

import asyncio
import time

from hullbox.interpreter.context import Cell, Context
from hullbox.interpreter.lines import Line

_CODE = "__import__('hullbox.interpreter.python_kernel').interpreter.python_kernel.warm_up()"
_ATTEMPTS = 3
_ATTEMPT_SECONDS = 480


async def warm_up(context: Context) -> bool:
    """Return whether it has worked. Each attempt has a new kernel, and each failure is logged."""
    for attempt in range(1, _ATTEMPTS + 1):
        print("Starting the Python kernel, and loading pandas and matplotlib", flush=True)
        started = time.monotonic()
        failure = await _attempt(context)
        if failure is None:
            print(f"The Python kernel is warm after {time.monotonic() - started:.0f} s", flush=True)
            return True
        print(f"Warming up failed (attempt {attempt} of {_ATTEMPTS}): {failure}", flush=True)
        await context.reset()
    return False


async def _attempt(context: Context) -> str | None:
    """Return the cause if it fails."""
    errors: list[str] = []

    async def note(line: Line) -> None:
        if line["type"] == "error":
            errors.append(f"{line['name']}: {line['value']}")

    try:
        async with asyncio.timeout(_ATTEMPT_SECONDS):
            await context.run(Cell(_CODE, {}, is_silent=True), note)
    except TimeoutError:
        return f"it did not finish in {_ATTEMPT_SECONDS} s"
    return errors[0] if errors else None
