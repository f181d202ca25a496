"""Writes the audit records of one sandbox's egress."""

import asyncio
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.network.credential import RateLimit
from hullbox.domain.network.egress import AuditRecord, Grant, ResolvedCredential, outcome_uid
from hullbox.gateway.state import GatewayState, StateBusyError, StateError
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.gateway.traffic import TrafficCounter

log = logging.getLogger(__name__)
Details = Mapping[str, str | int | None]

_SUMMARY_SECONDS = 5
_MAX_SUMMARIES = 200
_MAX_FIELD_CHARACTERS = 300
_SUMMED_FIELDS = ("bytes_sent", "bytes_received", "duration_ms")


class Auditor:
    """Records each decision about one sandbox.

    In a flood, similar decisions are counted in one summary record. The use of a credential is never summarised.
    An outcome is summarised if its decision was, so there is never more than one for each other record.
    Decisions and outcomes are also summarised while another gateway process hangs with the state's lock.
    `allowlist_entry` is always the entry that an allowlist would need for the traffic, if any entry could allow it.
    """

    def __init__(self, state: GatewayState, sandbox_id: str, grant: Grant) -> None:
        self.grant = grant
        self.traffic = TrafficCounter(state, sandbox_id)
        self._state = state
        self._sandbox_id = sandbox_id
        self._rate_by_action = {"allow": TokenBucket(20, burst=2000), "deny": TokenBucket(5, burst=200)}
        self._summaries: dict[object, AuditRecord] = {}
        self._outcome_summaries: dict[object, AuditRecord] = {}
        self._flush_timer: asyncio.TimerHandle | None = None

    def record(self, kind: str, action: str, host: str | None, allowlist_entry: str | None, details: Details) -> bool:
        """Record that something was allowed or denied, and return false if it went into a summary.

        A record that cannot be stored is logged as lost.
        """
        record = self._new_record(kind, action, host, allowlist_entry, details)
        if self._rate_by_action[action].take() and self._write([record]):
            return True
        self._summarise(self._summaries, (kind, action, host, allowlist_entry, details.get("rule")), record)
        return False

    def record_outcome(
        self, action: str, host: str | None, details: Details, *, is_decision_listed: bool | None
    ) -> None:
        """Record how an attempt ended. One that ended before any decision counts against the rate of allowed events."""
        record = self._new_record("outcome", action, host, None, details)
        listed = replace(record, uid=outcome_uid(details["attempt_id"])) if is_decision_listed else record
        is_listed = self._rate_by_action["allow"].take() if is_decision_listed is None else is_decision_listed
        if not (is_listed and self._write([listed])):
            key = (action, host, *map(details.get, ("port", "status", "reason")))
            self._summarise(self._outcome_summaries, key, record)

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
        summaries = [*self._summaries.values(), *self._outcome_summaries.values()]
        if summaries and not self._write(summaries):
            self._flush_soon()
            return
        self._summaries.clear()
        self._outcome_summaries.clear()

    def _summarise(self, summaries: dict[object, AuditRecord], key: object, record: AuditRecord) -> None:
        """Count the record in the summary with that key, which has the first one's fields and the totals of all."""
        amounts = {name: int(record.details[name]) for name in _SUMMED_FIELDS if name in record.details}
        record.details.pop("attempt_id", None)
        if key not in summaries and len(summaries) >= _MAX_SUMMARIES:
            key = (record.kind, record.action)
            record = self._new_record(record.kind, record.action, None, None, {"reason": "too many to list", **amounts})
        if summary := summaries.get(key):
            totals = {name: int(summary.details[name]) + amount for name, amount in amounts.items()}
            record = replace(summary, count=summary.count + 1, details={**summary.details, **totals})
        summaries[key] = record
        self._flush_soon()

    def _flush_soon(self) -> None:
        if self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(_SUMMARY_SECONDS, self.flush)

    def _write(self, records: list[AuditRecord]) -> bool:
        """Store the records, or log them as lost. Return false if the caller has to keep them for later instead."""
        try:
            self._state.write_records(records)
        except StateBusyError:
            return False
        except StateError as error:
            log.error("Lost %d audit record(s) of sandbox %s: %s", len(records), self._sandbox_id, error)
        return True

    def _new_record(
        self, kind: str, action: str, host: str | None, allowlist_entry: str | None, details: Details
    ) -> AuditRecord:
        shortened = {
            name: value[:_MAX_FIELD_CHARACTERS] if isinstance(value, str) else value
            for name, value in {**details, "policy_version": self.grant.policy.version}.items()
            if value is not None and value != ""
        }
        record_id = uuid.uuid4().hex
        now = datetime.now(UTC)
        count = 1
        return AuditRecord(
            record_id, now, self.grant.team_id, self._sandbox_id, kind, action, host, count, allowlist_entry, shortened
        )
