"""Formats times for replies, in the same way in both APIs."""

from datetime import datetime


def timestamp(moment: datetime) -> str:
    """Format a time as RFC 3339 with microseconds, as in `2030-01-02T03:04:05.000000Z`."""
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
