"""Gets a backup the saved state of each sandbox, from a server that is serving or from a stopped one's storage."""

from collections.abc import Callable

from hullbox.client.api import ApiClient, ApiError
from hullbox.domain.backup import SandboxSnapshot
from hullbox.domain.errors import HostError, SandboxNotFoundError, VmError
from hullbox.domain.sandboxes.lifecycle import Memory, State
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import Sandbox

# The server refuses the backup as a whole: the key, the backup's id, or the disk space.
_FATAL_STATUSES = (401, 403, 429, 507)


class ServerSnapshots:
    """Asks the server for a snapshot of each sandbox."""

    def __init__(self, client: ApiClient, backup_id: str, report: Callable[[str], None]) -> None:
        self._client = client
        self._path = f"/v1/backups/{backup_id}/snapshots"
        self._report = report

    async def take(self, sandbox: Sandbox) -> SandboxSnapshot:
        self._report(sandbox.id)
        try:
            reply = self._client.call_with_retries("POST", self._path, {"sandbox_id": sandbox.id}, is_idempotent=True)
        except ApiError as error:
            if error.status == 404 and sandbox.id in str(error):
                raise SandboxNotFoundError(sandbox.id) from None
            if error.status in _FATAL_STATUSES:
                raise HostError(f"Cannot save sandbox {sandbox.id}: {error}") from None
            raise VmError(str(error)) from None
        size = Size(reply["vcpus"], reply["memory_mib"])
        memory = Memory(reply["memory"])
        return SandboxSnapshot(reply["snapshot_id"], memory, size, reply["disk_mib"], reply["last_checkpoint_id"])


async def as_suspended(sandbox: Sandbox) -> SandboxSnapshot:
    """Describe a stopped server's sandbox, whose id is also the name of its snapshot."""
    if sandbox.state != State.SUSPENDED or sandbox.intent or not sandbox.downtime:
        raise VmError("It was not suspended when the server stopped. Start the server, and back up again.")
    memory = sandbox.downtime.memory
    return SandboxSnapshot(sandbox.id, memory, sandbox.machine.size, sandbox.disk_mib, sandbox.last_checkpoint_id)
