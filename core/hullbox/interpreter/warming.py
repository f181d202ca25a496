"""Starts the default Python kernel and loads its libraries, before the server answers its first request."""

import asyncio
import time

from hullbox.interpreter.context import Cell, Context
from hullbox.interpreter.lines import Line

_CODE = "__import__('hullbox.interpreter.python_kernel').interpreter.python_kernel.warm_up()"
_ATTEMPTS = 3
_ATTEMPT_SECONDS = 480


async def warm_up(context: Context) -> bool:
    """Warm a kernel up, and return whether that has worked. Each attempt has a new kernel, and logs its failure."""
    for attempt in range(1, _ATTEMPTS + 1):
        print("Starting the Python kernel, and loading pandas and matplotlib", flush=True)
        started_at = time.monotonic()
        failure = await _attempt(context)
        if failure is None:
            print(f"The Python kernel is warm after {time.monotonic() - started_at:.0f} s", flush=True)
            return True
        print(f"Warming up failed (attempt {attempt} of {_ATTEMPTS}): {failure}", flush=True)
        await context.reset()
    return False


async def _attempt(context: Context) -> str | None:
    """Run the warm-up once. Return the cause if it fails, or else None."""
    errors: list[str] = []

    async def collect_error(line: Line) -> None:
        if line["type"] == "error":
            errors.append(f"{line['name']}: {line['value']}")

    try:
        async with asyncio.timeout(_ATTEMPT_SECONDS):
            await context.run(Cell(_CODE, {}, is_silent=True), collect_error)
    except TimeoutError:
        return f"it did not finish in {_ATTEMPT_SECONDS} s"
    return errors[0] if errors else None
