"""Stands in for the gateway. It keeps the grants that it is sent, and carries no traffic."""

# ruff: noqa: N802  # gRPC chooses the names of the handlers.

import itertools
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter

from hullbox.domain.errors import UnavailableError
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.network.egress import AuditRecord, Grant
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.gateway.policy.services import operator_denial
from hullbox.rpc import grants
from hullbox.rpc.generated import gateway_pb2 as pb
from tests.harness.in_memory.process import Process, unary
from tests.harness.in_memory.worker import Vm

_AUDIT_RECORD = TypeAdapter(AuditRecord)
_TRAFFIC_COUNT = TypeAdapter(TrafficCount)
_RECORDS_PER_REPLY = 10


@dataclass
class Attachment:
    """What the gateway holds for one life of a sandbox's VM."""

    vm: Vm
    parent_id: str
    grant: Grant


class InMemoryGateway(Process):
    """Serves `proto/gateway.proto`. A restart loses the grants and keeps the audit records, as the real one's does."""

    WAITED_FOR = frozenset({"Attach"})

    def __init__(self, tracker, worker):
        super().__init__(tracker)
        self.attachments = {}
        self.unconfirmed_records = {}
        self.unconfirmed_traffic = {}
        self.features = grants.FEATURES
        self.proxy_refusal = ""
        """The gateway gives this answer about any egress proxy."""
        self.operator = OperatorRules(own_port=4855)
        """Services are checked against these rules, as on a host whose only addresses are those of loopback."""
        self._worker = worker
        self._record_numbers = itertools.count(1)

    def grant_of(self, sandbox_id):
        """Return the grant under which the sandbox's present VM is served, or None if that VM reaches nothing."""
        attachment = self.attachments.get(sandbox_id)
        return attachment.grant if attachment and attachment.vm is self._worker.vms.get(sandbox_id) else None

    def record(self, sandbox, kind, action, host, needs=None):
        """Write an audit record, as traffic from the sandbox would."""
        self.unconfirmed_records[next(self._record_numbers)] = AuditRecord(
            uid=uuid.uuid4().hex,
            at=datetime.now(UTC),
            team_id=sandbox.team_id,
            sandbox_id=sandbox.id,
            kind=kind,
            action=action,
            host=host,
            needs=needs,
        )
        self.notify()

    def report_traffic(self, count):
        """Save a `TrafficCount`, as traffic from its sandbox would."""
        self.unconfirmed_traffic[next(self._record_numbers)] = count
        self.notify()

    def kill(self):
        super().kill()
        self.attachments.clear()

    @unary
    def Attach(self, request):
        grant, reply = grants.read_request(request, self.features)
        if attachment := self.attachments.get(request.sandbox_id):
            attachment.grant = grant
        if not self._worker.is_up:
            raise UnavailableError("The worker is not answering. Try again shortly.")
        vm = self._worker.vms.get(request.sandbox_id)
        if vm is None:
            self.attachments.pop(request.sandbox_id, None)
        elif attachment is None or attachment.vm is not vm:
            self.attachments[request.sandbox_id] = Attachment(vm, request.parent_id, grant)
        return reply

    @unary
    def CheckProxy(self, request):
        return pb.CheckProxyReply(refusal=self.proxy_refusal)

    @unary
    def CheckService(self, request):
        service = grants.SERVICE_TARGET.validate_json(request.service)
        denial = operator_denial(self.operator, service, service.address.is_loopback)
        return pb.CheckServiceReply(refusal=denial.reason if denial else "")

    @unary
    def Detach(self, request):
        self.attachments.pop(request.sandbox_id, None)
        return pb.Empty()

    @unary
    def List(self, request):
        return pb.ListReply(sandbox_ids=self.attachments)

    @unary
    def Collect(self, request):
        for number in list(self.unconfirmed_records):
            if number <= request.received_through:
                del self.unconfirmed_records[number]
        numbers = list(self.unconfirmed_records)[:_RECORDS_PER_REPLY]
        records = [_AUDIT_RECORD.dump_json(self.unconfirmed_records[number]) for number in numbers]
        return pb.CollectReply(records=records, through=max(numbers, default=0))

    @unary
    def CollectTraffic(self, request):
        unconfirmed = self.unconfirmed_traffic.items()
        self.unconfirmed_traffic = {number: count for number, count in unconfirmed if number > request.received_through}
        numbers = list(self.unconfirmed_traffic)[:_RECORDS_PER_REPLY]
        counts = [_TRAFFIC_COUNT.dump_json(self.unconfirmed_traffic[number]) for number in numbers]
        return pb.CollectTrafficReply(counts=counts, through=max(numbers, default=0))

    @unary
    def Save(self, request):
        return pb.Empty()  # This gateway holds nothing back.

    async def Watch(self, request, context):
        await self.watch(context, pb.Empty())
