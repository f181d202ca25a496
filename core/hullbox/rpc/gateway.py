"""The engine's handle on a gateway."""

from collections.abc import AsyncIterator
from functools import partial

import grpc
from pydantic import TypeAdapter

from hullbox.domain.egress import AuditRecord, Grant
from hullbox.domain.errors import TooLargeError, UnavailableError
from hullbox.rpc import wire
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated import gateway_pb2_grpc

# Long enough for a gateway that has died to be started again.
_TIMEOUT_SECONDS = 60
_MAX_GRANT_BYTES = 8 * 1024 * 1024
_GRANT, _RECORD = TypeAdapter(Grant), TypeAdapter(AuditRecord)


_translated = partial(wire.translated, lambda _: UnavailableError("The gateway is not answering. Try again shortly."))


class GatewayClient:
    def __init__(self, channel: grpc.aio.Channel, *, is_local: bool = True) -> None:
        self._stub = gateway_pb2_grpc.GatewayStub(channel)
        self._is_local = is_local

    async def attach(self, sandbox_id: str, parent_id: str, grant: Grant) -> None:
        if len(encoded := _GRANT.dump_json(grant)) > _MAX_GRANT_BYTES:
            raise TooLargeError(f"Its policy and credentials come to over {_MAX_GRANT_BYTES} bytes")
        request = pb.AttachRequest(sandbox_id=sandbox_id, parent_id=parent_id, grant=encoded)
        with _translated():
            await self._stub.Attach(request, timeout=_TIMEOUT_SECONDS, wait_for_ready=self._is_local)

    async def detach(self, sandbox_id: str) -> None:
        with _translated():
            await self._stub.Detach(pb.DetachRequest(sandbox_id=sandbox_id), timeout=_TIMEOUT_SECONDS)

    async def sandbox_ids(self) -> set[str]:
        with _translated():
            return set((await self._stub.List(pb.Empty(), timeout=_TIMEOUT_SECONDS)).sandbox_ids)

    async def collect(self, received_through: int, with_summaries: bool) -> tuple[list[AuditRecord], int]:
        request = pb.CollectRequest(received_through=received_through, with_summaries=with_summaries)
        with _translated():
            reply = await self._stub.Collect(request, timeout=_TIMEOUT_SECONDS)
        return [_RECORD.validate_json(record) for record in reply.records], reply.through

    async def watch(self) -> AsyncIterator[None]:
        """Yields when the gateway is up, and then whenever it has audit records. Raises when it goes down."""
        with _translated():
            async for _ in wire.follow(self._stub.Watch(pb.Empty(), wait_for_ready=True)):
                yield
