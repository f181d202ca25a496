"""Decides which calls from the cluster this worker accepts."""

from typing import Any

import grpc

from hullbox.host.lease import LeaseFile
from hullbox.rpc import mutual_tls

Context = grpc.aio.ServicerContext[Any, Any]


class LeaseGuard:
    """Admits a call only if it comes from a replica and names the lease that this worker holds now."""

    def __init__(self, lease_number: int, lease_file: LeaseFile) -> None:
        self._lease_number = lease_number
        self._lease_file = lease_file

    async def admit(self, context: Context) -> None:
        """Return if the call may go on, and otherwise abort it."""
        await mutual_tls.require_role(context, mutual_tls.API)
        headers = context.invocation_metadata() or ()
        named_leases = [value for name, value in headers if name == mutual_tls.LEASE_HEADER]
        if named_leases != [str(self._lease_number)] or not self._lease_file.is_held:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "This worker does not hold that lease")
