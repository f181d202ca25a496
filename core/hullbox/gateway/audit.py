"""Records one sandbox's decisions. A flood is summarised, but an injection never is."""

import asyncio
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.egress import AuditRecord, Grant, RateLimit, ResolvedCredential
from hullbox.gateway.state import GatewayState, StateError
from hullbox.gateway.token_bucket import TokenBucket

log = logging.getLogger(__name__)
Details = Mapping[str, str | int | None]

_SUMMARY_SECONDS = 5
_MAX_SUMMARIES = 200
_MAX_FIELD_CHARACTERS = 300


class Auditor:
    def __init__(self, ledger: GatewayState, sandbox_id: str, grant: Grant) -> None:
        self.grant = grant
        self._ledger = ledger
        self._sandbox_id = sandbox_id
        self._allowances = {"allow": TokenBucket(20, 2000), "deny": TokenBucket(5, 200)}
        self._summaries: dict[object, AuditRecord] = {}
        self._flushing: asyncio.TimerHandle | None = None

    def record(self, kind: str, action: str, host: str | None, needs: str | None, details: Details) -> None:
        record = self._new(kind, action, host, needs, details)
        if self._allowances[action].take():
            self._write([record])
            return
        key: object = (kind, action, host, needs, details.get("rule"))
        if key not in self._summaries and len(self._summaries) >= _MAX_SUMMARIES:
            key, record = (kind, action), self._new(kind, action, None, None, {"reason": "too many to list"})
        first = self._summaries.get(key)
        self._summaries[key] = replace(first, count=first.count + 1) if first else record
        self._flushing = self._flushing or asyncio.get_running_loop().call_later(_SUMMARY_SECONDS, self.flush)

    def inject(
        self,
        host: str,
        needs: str,
        secrets: Sequence[ResolvedCredential],
        details: Details,
        charged: Mapping[str, RateLimit],
    ) -> None:
        """Raises unless it is recorded, and within every limit."""
        records = [
            self._new(
                *("request", "inject", host, needs),
                {**details, "credential_id": s.id, "credential": s.name, "scope": s.scope, "version": s.version},
            )
            for s in secrets
        ]
        self._ledger.write(records, charged)

    def flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        summaries, self._summaries, self._flushing = self._summaries, {}, None
        if summaries:
            self._write(list(summaries.values()))

    def _write(self, records: list[AuditRecord]) -> None:
        try:
            self._ledger.write(records)
        except StateError as error:
            log.error("Lost %d audit record(s) of sandbox %s: %s", len(records), self._sandbox_id, error)

    def _new(self, kind: str, action: str, host: str | None, needs: str | None, details: Details) -> AuditRecord:
        kept = {
            name: value[:_MAX_FIELD_CHARACTERS] if isinstance(value, str) else value
            for name, value in {**details, "policy_version": self.grant.policy.version}.items()
            if value
        }
        now, team_id = datetime.now(UTC), self.grant.team_id
        return AuditRecord(uuid.uuid4().hex, now, team_id, self._sandbox_id, kind, action, host, 1, needs, kept)
