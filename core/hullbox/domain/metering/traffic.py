"""Defines how a gateway reports the bytes that it has carried."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class TrafficCount:
    """Holds the bytes that one sandbox has sent and received so far within one hour of the clock.

    The gateway reports a count again whenever it has grown. The numbers are totals and not increases, so a report that
    arrives twice or late changes nothing.
    """

    id: str
    sandbox_id: str
    started_at: datetime
    """This is when the first of the bytes passed."""
    sent_bytes: int = 0
    received_bytes: int = 0
