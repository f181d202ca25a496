"""Runs a template's start command in a sandbox that has booted."""

from datetime import UTC, datetime

from hullbox.agent_client import scripts
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.engine.guests.connections import GuestConnections
from hullbox.guest.protocol import RefusedError
from hullbox.store.sandboxes import SandboxStore


class StartCommand:
    """Starts a template's processes again after a boot. A sandbox that is restored with its memory still has them."""

    def __init__(self, guests: GuestConnections, store: SandboxStore, timeout_seconds: int) -> None:
        self._guests = guests
        self._store = store
        self._timeout_seconds = timeout_seconds

    async def run(self, sandbox: Sandbox) -> None:
        """Wait until the sandbox is ready. A failure is only logged, because it is of use without the command."""
        try:
            await scripts.start_up(self._guests.agent(sandbox.id), sandbox.startup, self._timeout_seconds)
        except (HullboxError, RefusedError) as error:
            await self._store.add_event(sandbox.id, Event(datetime.now(UTC), "warn", f"After the boot: {error}"))
