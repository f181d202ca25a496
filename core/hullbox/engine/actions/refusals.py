"""Limits how many refusals are recorded, for each caller by itself, and counts the others. It does no I/O."""

from dataclasses import dataclass, replace
from datetime import datetime
from ipaddress import ip_network

from hullbox.domain.actions import OMITTED_REFUSALS, ActionRecord, Result, new_action_id

PERIOD_SECONDS = 60
MAX_PER_KEY = 30
"""This applies to each status by itself, so that a key's many 404s do not hide its 403s."""
MAX_PER_ADDRESS = 10
MAX_ADDRESSES = 50
_IPV6_CALLER_BITS = 64  # One host usually has a whole network of this size.


@dataclass
class _Tally:
    first: ActionRecord
    allowed: int
    seen: int = 0
    has_one_address: bool = True


class RefusalLimiter:
    """Counts one period's refusals. A caller is a key if the server knows that, and otherwise an address."""

    def __init__(self) -> None:
        self._keys: dict[tuple[str, int | None], _Tally] = {}
        self._addresses: dict[str, _Tally] = {}
        self._further_addresses: _Tally | None = None

    def admit(self, record: ActionRecord) -> bool:
        """Count a refusal, and say whether it gets a record of its own."""
        tally = self._tally_for(record)
        tally.seen += 1
        tally.has_one_address &= record.source_address == tally.first.source_address
        return tally.seen <= tally.allowed

    def end_period(self, now: datetime) -> list[ActionRecord]:
        """Return a record for each caller that has had refusals left out, and begin to count anew."""
        tallies = [*self._keys.values(), *self._addresses.values(), self._further_addresses]
        self._keys = {}
        self._addresses = {}
        self._further_addresses = None
        return [_summary(tally, now) for tally in tallies if tally and tally.seen > tally.allowed]

    def _tally_for(self, record: ActionRecord) -> _Tally:
        if record.actor:
            return self._keys.setdefault((record.actor.key_id, record.status), _Tally(record, MAX_PER_KEY))
        caller = record.source_address or ""
        if ":" in caller:
            caller = str(ip_network((caller, _IPV6_CALLER_BITS), strict=False))
        if caller in self._addresses or len(self._addresses) < MAX_ADDRESSES:
            return self._addresses.setdefault(caller, _Tally(record, MAX_PER_ADDRESS))
        self._further_addresses = self._further_addresses or _Tally(record, allowed=0)
        return self._further_addresses


def _summary(tally: _Tally, now: datetime) -> ActionRecord:
    first = tally.first
    summary = ActionRecord(
        new_action_id(),
        now,
        OMITTED_REFUSALS,
        Result.REFUSED,
        source_address=first.source_address if tally.has_one_address else None,
        count=tally.seen - tally.allowed,
    )
    if actor := first.actor:
        return replace(summary, status=first.status, actor=actor, team_id=actor.team_id, team_name=actor.team_name)
    return summary
