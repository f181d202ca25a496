"""Suspends everything before planned maintenance."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.lifecycle import Cause, State
from hullbox.engine.pools.service import PoolService
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import for_each_concurrently

_AT_ONCE = 8


@dataclass
class DrainResult:
    suspended: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """Why, by sandbox id. These were left as they were."""


async def suspend_all(lifecycle: Lifecycle, sandbox_ids: Iterable[str], worker: int | None = None) -> DrainResult:
    """Those of them that are on that worker."""
    outcome = DrainResult()

    async def suspend(sandbox_id: str) -> None:
        try:
            async with lifecycle.holding(None, sandbox_id) as sandbox:
                if sandbox.state != State.SUSPENDED and sandbox.placement.worker == worker:
                    await lifecycle.suspend(sandbox, Cause.DRAIN)
                    outcome.suspended.append(sandbox_id)
        except SandboxNotFoundError:
            pass
        except HullboxError as error:
            outcome.failed[sandbox_id] = str(error)

    await for_each_concurrently(sandbox_ids, suspend, _AT_ONCE)
    return outcome


async def drain(store: SandboxStore, lifecycle: Lifecycle, pools: PoolService, hold_seconds: int) -> DrainResult:
    """No VM starts until this is over, nor for `hold_seconds` after a success."""

    def release() -> None:
        lifecycle.drains -= 1

    lifecycle.drains += 1
    hold = 0
    try:
        await pools.empty()
        # The suspended ones too, since one may be about to wake.
        outcome = await suspend_all(lifecycle, [*lifecycle.claiming, *await store.unended(None)])
        hold = 0 if outcome.failed else hold_seconds
        return outcome
    finally:
        asyncio.get_running_loop().call_later(hold, release)
