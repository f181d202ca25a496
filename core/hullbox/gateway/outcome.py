"""Measures a connection or a request, and records how it ended.

A decision is recorded before anything is sent, when the status, the bytes and the duration are not known yet. Those go
into a second record, whose kind is `outcome`. The two have the same `attempt_id`.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass

import h11

from hullbox.gateway.audit import Auditor, Details
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.traffic import TrafficCounter

# An outcome repeats these fields of its decision, so that it can be read alone.
_REPEATED_FIELDS = ("address", "port", "service", "method", "path")


@dataclass
class ByteCounts:
    """Counts the bytes that a guest has sent to a server, and those that it has received from it."""

    traffic: TrafficCounter
    """This is the whole sandbox's counter, which is told of the bytes too."""
    sent: int = 0
    received: int = 0

    def add(self, byte_count: int, *, is_from_guest: bool) -> None:
        self.traffic.add(byte_count, is_from_guest=is_from_guest)
        if is_from_guest:
            self.sent += byte_count
        else:
            self.received += byte_count


class Outcome:
    """Collects what becomes of one connection or request, from now until `end`."""

    def __init__(self, auditor: Auditor, host: str | None, details: Details) -> None:
        self.attempt_id = secrets.token_hex(8)
        self.bytes = ByteCounts(auditor.traffic)
        self.status: int | None = None
        """This is the HTTP status with which the guest was answered."""
        self._auditor = auditor
        self._host = host
        self._details = details
        self._started_at = time.monotonic()
        self._is_decision_listed: bool | None = None
        self._has_ended = False

    @property
    def is_allowed(self) -> bool:
        """A decision that allows the attempt has been recorded."""
        return self._is_decision_listed is not None

    def follow(self, host: str | None, details: Details, *, is_listed: bool) -> None:
        """Note the decision that allowed the attempt. `is_listed` is false if that went into a summary."""
        self._host = host
        self._details = details
        self._is_decision_listed = is_listed

    def end_after(self, error: BaseException | None) -> None:
        """Record that the attempt ended with that error, or in good order. The guest is told of a refusal over HTTP."""
        if not isinstance(error, EgressRefusalError):
            self.end(describe_failure(error) if error else "")
        elif self.is_allowed:
            self.status = self.status or error.status
            self.end(str(error), error.rule)
        else:
            self._has_ended = True  # The refusal has a record of its own.

    def end(self, failure: str = "", rule: str = "") -> None:
        """Record the outcome, unless that has been done. `failure` says why the attempt did not end in good order."""
        if self._has_ended:
            return
        self._has_ended = True
        details = {
            **{name: self._details.get(name) for name in _REPEATED_FIELDS},
            "status": self.status,
            "bytes_sent": self.bytes.sent,
            "bytes_received": self.bytes.received,
            "duration_ms": round((time.monotonic() - self._started_at) * 1000),
            "rule": rule,
            "reason": failure,
            "attempt_id": self.attempt_id,
        }
        action = "fail" if failure else "complete"
        self._auditor.record_outcome(action, self._host, details, is_decision_listed=self._is_decision_listed)


def describe_failure(error: BaseException) -> str:
    """Say why an attempt ended. Only a refusal is quoted, since any other error's message could hold a credential."""
    if isinstance(error, EgressRefusalError):
        return str(error)
    if isinstance(error, asyncio.CancelledError):
        return "the gateway closed it"
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, OSError | h11.ProtocolError):
        return "it was reset, or closed early"
    return "the gateway failed"
