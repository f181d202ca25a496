"""Describes how many sandboxes a team ran and created in each step of a recent period, for a chart."""

from dataclasses import dataclass
from datetime import datetime

MIN_PERIOD_SECONDS = 60
MAX_PERIOD_SECONDS = 7 * 86400
_MIN_STEPS = 60
# None is more than twice the one before it, so a period has fewer than 120 whole steps.
_STEP_SECONDS = (1, 2, 3, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200)


def step_seconds_for(period_seconds: int) -> int:
    """Return the longest round step of which a period has at least 60. It must be from a minute to 7 days."""
    return max(step for step in _STEP_SECONDS if step * _MIN_STEPS <= period_seconds)


@dataclass(frozen=True)
class ActivitySample:
    """Describes a team's sandboxes during the step that begins at `at`."""

    at: datetime
    running: int
    """At most this many were in the state `running` at once."""
    starts: int = 0
    """This many were created or forked."""
    start_p50_ms: float | None = None
    """This is the median time of those creates. It is None if none was timed."""
    start_p90_ms: float | None = None
