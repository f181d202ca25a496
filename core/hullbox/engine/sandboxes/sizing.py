"""Chooses the size at which a sandbox is created or woken, or refuses the one that was asked for."""

from hullbox.domain.sandboxes import sizes
from hullbox.domain.sandboxes.lifecycle import Memory, State
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.sandboxes.sizes import SizeError, SizeRequest
from hullbox.domain.team import sandbox_usage, size_increase
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.teams import TeamService


class SizeChooser:
    """Checks a wanted size against the template's range, the team's quota and any memory that is to be restored."""

    def __init__(self, teams: TeamService) -> None:
        self._teams = teams

    async def for_create(
        self, team_id: str, source: SandboxSource, request: SizeRequest, *, memory: bool
    ) -> SandboxSource:
        """Return the source at the wanted size."""
        own = source.machine.size
        wanted = request.applied_to(own)
        if wanted == own:
            return source
        source.size_range.check(own, wanted)
        sizes.check_against_quota((await self._teams.get(team_id)).quota, own, wanted)
        # A template can be started again at any size, but the processes in a user's snapshot cannot.
        if memory and source.tagged and source.tagged.build.is_snapshot and source.tagged.build.memory_id:
            sizes.check_restorable(own, wanted)
        await self._teams.check_room(team_id, sandbox_usage(wanted, is_new=True))
        return source.at_size(wanted)

    async def for_wake(self, sandbox: Sandbox, request: SizeRequest, *, memory: bool, may_shrink: bool) -> Size:
        """Return the size at which a stopped sandbox is to wake. Without `may_shrink`, its memory may only grow."""
        current = sandbox.machine.size
        wanted = request.applied_to(current)
        if wanted == current or sandbox.state == State.RUNNING:
            return current
        sandbox.size_range.check(current, wanted)
        if wanted.memory_mib < current.memory_mib and not may_shrink:
            cause = f"the sandbox was paused with {current.memory_mib} MiB, and cannot resume with less"
            raise SizeError("memory_mib", "shrink_unsupported", cause)
        sizes.check_against_quota((await self._teams.get(sandbox.team_id)).quota, current, wanted)
        if memory and sandbox.downtime and sandbox.downtime.memory == Memory.KEPT:
            sizes.check_restorable(current, wanted)
        if sandbox.state == State.PAUSED:
            # Its memory is given up before it boots, so a lack of room has to be found out first.
            await self._teams.check_room(sandbox.team_id, size_increase(current, wanted))
        return wanted
