"""Suspends everything before planned maintenance."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.lifecycle import Cause, State
from hullbox.engine.lifecycle import Lifecycle
from hullbox.engine.pools import Pools
from hullbox.store.sandboxes import SandboxStore

_AT_ONCE = 8


@dataclass
class Drained:
    suspended: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """Why, by sandbox id. These were left as they were."""


async def drain(store: SandboxStore, lifecycle: Lifecycle, pools: Pools, hold_seconds: int) -> Drained:
    """No VM starts until this is over, nor for `hold_seconds` after a success."""
    outcome = Drained()

    async def work(sandbox_ids: Iterator[str]) -> None:
        for sandbox_id in sandbox_ids:
            try:
                async with lifecycle.holding(None, sandbox_id) as sandbox:
                    if sandbox.state != State.SUSPENDED:
                        await lifecycle.suspend(sandbox, Cause.DRAIN)
                        outcome.suspended.append(sandbox_id)
            except SandboxNotFoundError:
                pass
            except HullboxError as error:
                outcome.failed[sandbox_id] = str(error)

    def release() -> None:
        lifecycle.drains -= 1

    lifecycle.drains += 1
    hold = 0
    try:
        await pools.empty()
        # The suspended ones too, since one may be about to wake.
        sandbox_ids = iter([*lifecycle.claiming, *await store.unended()])
        await asyncio.gather(*(work(sandbox_ids) for _ in range(_AT_ONCE)))
        hold = 0 if outcome.failed else hold_seconds
        return outcome
    finally:
        asyncio.get_running_loop().call_later(hold, release)
