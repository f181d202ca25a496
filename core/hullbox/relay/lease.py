"""Keeps renewing the worker's lease, for as long as the worker answers."""

import asyncio
import logging
from contextlib import suppress

from hullbox.domain.errors import HullboxError
from hullbox.host import lease
from hullbox.host.lease import LeaseFile
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.worker import WorkerClient

log = logging.getLogger(__name__)
_RENEWALS_PER_LEASE = 12
# A replica that hangs may cost this share of a lease. The next attempt goes to another.
_TIMEOUT_SHARE_OF_LEASE = 1 / 8
_FIRST_TIMEOUT_SECONDS = 3.0
# This is the interval after a failure, and while the worker is starting or draining.
_SHORT_INTERVAL_SECONDS = 1


class LeaseRenewer:
    """Renews the lease with any replica, and writes its new end to the file that the watchdog reads.

    Each renewal also tells the cluster the worker's status, and whether its sandboxes should be drained.
    """

    def __init__(self, lease_number: int, lease_file: LeaseFile, cluster: ClusterClient, worker: WorkerClient) -> None:
        self._lease_number = lease_number
        self._lease_file = lease_file
        self._cluster = cluster
        self._worker = worker
        self._is_cordoned = False
        self._is_leaving = False
        self._is_prepared = False
        self._timeout_seconds = _FIRST_TIMEOUT_SECONDS
        self._renew_now = asyncio.Event()
        self._drained = asyncio.Event()

    @property
    def why_unready(self) -> str | None:
        """Return the reason for the readiness probe to fail, or None if the worker is ready."""
        if not self._lease_file.is_held:
            return "The worker's lease is not being renewed"
        if not self._is_prepared:
            return "The worker has not started a VM yet"
        return None

    def set_cordoned(self, is_cordoned: bool) -> None:
        """Ask the cluster to drain the worker while its Kubernetes node is cordoned."""
        if is_cordoned != self._is_cordoned:
            log.info("The node is being drained" if is_cordoned else "The node takes sandboxes again")
            self._is_cordoned = is_cordoned
            self._renew_now.set()

    async def drain(self) -> None:
        """Ask the cluster to drain the worker for good. Return when no sandbox is left, or the lease is revoked."""
        self._is_leaving = True
        self._renew_now.set()
        await self._drained.wait()

    async def run(self) -> None:
        """Renew the lease until it is revoked. Its owner must restart it if it raises."""
        is_failing = False
        while not self._lease_file.is_revoked:
            self._renew_now.clear()
            try:
                interval_seconds = await self._renew()
                is_failing = False
            except (HullboxError, OSError) as error:
                if not is_failing and self._is_prepared:
                    log.warning("Cannot renew the lease, and will go on trying: %s", error)
                interval_seconds = _SHORT_INTERVAL_SECONDS
                is_failing = True
                # A worker with no sandbox to hand over need not wait for a replica before it leaves.
                with suppress(HullboxError):
                    if self._is_leaving and not await self._worker.states():
                        self._drained.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_seconds):
                    await self._renew_now.wait()
        self._drained.set()

    async def _renew(self) -> float:
        """Renew the lease once, and return the seconds until the next renewal."""
        # These are read first. The reply proves that the worker stays empty only if the request said that it drains.
        is_leaving = self._is_leaving
        is_draining = self._is_leaving or self._is_cordoned
        description = await self._worker.describe()
        status = await self._worker.status()
        request = pb.RenewRequest(
            lease=self._lease_number, description=description, status=status, is_draining=is_draining
        )
        asked_at = lease.now()
        reply = await self._cluster.renew(request, self._timeout_seconds)
        if not reply.lease_seconds:
            self._lease_file.revoke()
            return 0

        self._lease_file.extend(asked_at, reply.lease_seconds)
        self._timeout_seconds = reply.lease_seconds * _TIMEOUT_SHARE_OF_LEASE
        self._is_prepared = reply.is_prepared
        is_empty = reply.sandboxes == 0 and status.vms == 0
        if is_leaving and is_empty:
            self._drained.set()
        if not reply.is_prepared or (is_draining and not is_empty):
            return _SHORT_INTERVAL_SECONDS
        return reply.lease_seconds / _RENEWALS_PER_LEASE
