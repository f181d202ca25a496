"""Sees to it that each TCP connection leaves an audit record, however early it ends."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from hullbox.gateway.outcome import describe_failure
from hullbox.gateway.policy.enforcer import PolicyEnforcer
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.policy.rules import Action, Attempt, Verdict

UNUSED_SECONDS = 5
"""A connection that has reached its server is recorded after this long, even if the guest has not used it."""


class ConnectionAudit:
    """Records the decision on one connection and its outcome.

    An inspected connection is recorded through its requests. It gets records of its own only if it carries none.
    """

    def __init__(self, enforcer: PolicyEnforcer, current_attempt: Callable[[], Attempt]) -> None:
        self.outcome = enforcer.new_outcome(current_attempt())
        self.has_record = False
        self._enforcer = enforcer
        self._current_attempt = current_attempt
        self._failure = ""
        self._failed_rule = ""
        self._unused_timer: asyncio.TimerHandle | None = None

    def record(self, verdict: Verdict, status: int | None = None) -> None:
        self.has_record = True
        self._enforcer.record(self._current_attempt(), verdict, status=status, outcome=self.outcome)

    def note_dialled(self) -> None:
        """Note that a server has been reached, after which the connection could stay open for ever."""
        if not self.has_record and self._unused_timer is None:
            self._unused_timer = asyncio.get_running_loop().call_later(UNUSED_SECONDS, self._record_if_missing)

    def note_failure(self, cause: BaseException | str) -> None:
        """Note why the connection is ending. The first cause counts, since later ones follow from it."""
        if not self._failure:
            self._failure = cause if isinstance(cause, str) else describe_failure(cause)
            self._failed_rule = cause.rule if isinstance(cause, EgressRefusalError) else ""

    def end(self) -> None:
        if self._unused_timer:
            self._unused_timer.cancel()
        self._record_if_missing()
        if self.outcome.is_allowed:
            self.outcome.end(self._failure, self._failed_rule)

    def _record_if_missing(self) -> None:
        """Record what the policy says of the connection. If it has named no host, the guest's lookups stand in."""
        if self.has_record:
            return
        self.has_record = True
        attempt = self._current_attempt()
        candidates = [attempt]
        if attempt.name is None:
            candidates = [*(replace(attempt, name=name) for name in list(attempt.resolved_names)[:1]), attempt]
        decisions = [(candidate, self._enforcer.policy.decide_connection(candidate)) for candidate in candidates]
        attempt, verdict = next((one for one in decisions if one[1].action != Action.DENY), decisions[0])
        self._enforcer.record(attempt, verdict, outcome=self.outcome)
