"""Keeps the worker's lease, for as long as the worker answers."""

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
_PATIENCE_PER_LEASE = 1 / 8
_HURRIED_SECONDS = 1


class LeaseRenewer:
    def __init__(self, number: int, file: LeaseFile, cluster: ClusterClient, worker: WorkerClient) -> None:
        self._number = number
        self._file = file
        self._cluster = cluster
        self._worker = worker
        self._is_cordoned = self._is_leaving = self._is_prepared = False
        self._patience_seconds = 3.0
        self._due = asyncio.Event()
        self._emptied = asyncio.Event()

    @property
    def why_unready(self) -> str | None:
        if not self._file.is_held:
            return "The worker's lease is not being renewed"
        return None if self._is_prepared else "The worker has not started a VM yet"

    def set_cordoned(self, is_cordoned: bool) -> None:
        if is_cordoned != self._is_cordoned:
            log.info("The node is being drained" if is_cordoned else "The node takes sandboxes again")
            self._is_cordoned = is_cordoned
            self._due.set()

    async def drain(self) -> None:
        """Returns when no sandbox is left here, or none is ours any more."""
        self._is_leaving = True
        self._due.set()
        await self._emptied.wait()

    async def run(self) -> None:
        has_failed = False
        while not self._file.is_revoked:
            self._due.clear()
            try:
                rest_seconds, has_failed = await self._renew(), False
            except (HullboxError, OSError) as error:
                if not has_failed and self._is_prepared:
                    log.warning("Cannot renew the lease, and will go on trying: %s", error)
                rest_seconds, has_failed = _HURRIED_SECONDS, True
                with suppress(HullboxError):  # With nothing to hand over, it need not wait for a replica.
                    if self._is_leaving and not await self._worker.states():
                        self._emptied.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), rest_seconds)
        self._emptied.set()

    async def _renew(self) -> float:
        is_leaving, is_draining = self._is_leaving, self._is_leaving or self._is_cordoned
        description, status = await self._worker.describe(), await self._worker.status()
        request = pb.RenewRequest(lease=self._number, description=description, status=status, is_draining=is_draining)
        asked_at, reply = lease.now(), await self._cluster.renew(request, self._patience_seconds)
        if not reply.lease_seconds:
            self._file.revoke()
            return 0
        self._file.extend(asked_at, reply.lease_seconds)
        self._patience_seconds = reply.lease_seconds * _PATIENCE_PER_LEASE
        self._is_prepared, is_empty = reply.is_prepared, not (reply.sandboxes or status.vms)
        if is_leaving and is_empty:
            self._emptied.set()
        is_hurried = not reply.is_prepared or (is_draining and not is_empty)
        return _HURRIED_SECONDS if is_hurried else reply.lease_seconds / _RENEWALS_PER_LEASE
