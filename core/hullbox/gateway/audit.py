"""Writes the audit records of one sandbox's egress."""

import asyncio
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.network.credential import RateLimit
from hullbox.domain.network.egress import AuditRecord, Grant, ResolvedCredential
from hullbox.gateway.state import GatewayState, StateError
from hullbox.gateway.token_bucket import TokenBucket

log = logging.getLogger(__name__)
Details = Mapping[str, str | int | None]

_SUMMARY_SECONDS = 5
_MAX_SUMMARIES = 200
_MAX_FIELD_CHARACTERS = 300


class Auditor:
    """Records each decision about one sandbox.

    In a flood, similar decisions are counted in one summary record. The use of a credential is never summarised.
    `allowlist_entry` is always the entry that an allowlist would need for the traffic, if any entry could allow it.
    """

    def __init__(self, state: GatewayState, sandbox_id: str, grant: Grant) -> None:
        self.grant = grant
        self._state = state
        self._sandbox_id = sandbox_id
        self._rate_by_action = {"allow": TokenBucket(20, burst=2000), "deny": TokenBucket(5, burst=200)}
        self._summaries: dict[object, AuditRecord] = {}
        self._flush_timer: asyncio.TimerHandle | None = None

    def record(self, kind: str, action: str, host: str | None, allowlist_entry: str | None, details: Details) -> None:
        """Record that something was allowed or denied. A record that cannot be stored is logged as lost."""
        record = self._new_record(kind, action, host, allowlist_entry, details)
        if self._rate_by_action[action].take():
            self._write([record])
            return
        key: object = (kind, action, host, allowlist_entry, details.get("rule"))
        if key not in self._summaries and len(self._summaries) >= _MAX_SUMMARIES:
            key = (kind, action)
            record = self._new_record(kind, action, None, None, {"reason": "too many to list"})
        summary = self._summaries.get(key)
        self._summaries[key] = replace(summary, count=summary.count + 1) if summary else record
        if self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(_SUMMARY_SECONDS, self.flush)

    def record_injection(
        self,
        host: str,
        allowlist_entry: str,
        credentials: Sequence[ResolvedCredential],
        details: Details,
        limits: Mapping[str, RateLimit],
    ) -> None:
        """Record that a request uses the credentials, and charge it to the rate limits.

        If this raises `OverLimitError` or `StateError`, the request must not be sent.
        """
        records = []
        for credential in credentials:
            used = {"credential_id": credential.id, "credential": credential.name, "scope": credential.scope}
            with_credential = {**details, **used, "version": credential.version}
            records.append(self._new_record("request", "inject", host, allowlist_entry, with_credential))
        self._state.write_records(records, limits)

    def flush(self) -> None:
        """Write the summaries. The timer is cleared first, so that the next summary sets it even if this fails."""
        if self._flush_timer:
            self._flush_timer.cancel()
            self._flush_timer = None
        summaries = list(self._summaries.values())
        self._summaries.clear()
        if summaries:
            self._write(summaries)

    def _write(self, records: list[AuditRecord]) -> None:
        try:
            self._state.write_records(records)
        except StateError as error:
            log.error("Lost %d audit record(s) of sandbox %s: %s", len(records), self._sandbox_id, error)

    def _new_record(
        self, kind: str, action: str, host: str | None, allowlist_entry: str | None, details: Details
    ) -> AuditRecord:
        shortened = {
            name: value[:_MAX_FIELD_CHARACTERS] if isinstance(value, str) else value
            for name, value in {**details, "policy_version": self.grant.policy.version}.items()
            if value
        }
        record_id = uuid.uuid4().hex
        now = datetime.now(UTC)
        count = 1
        return AuditRecord(
            record_id, now, self.grant.team_id, self._sandbox_id, kind, action, host, count, allowlist_entry, shortened
        )
