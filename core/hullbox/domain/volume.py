"""A folder of files that outlives the sandboxes that mount it."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Volume:
    id: str
    """A UUID. It is part of a path."""
    team_id: str
    name: str
    token: str = field(repr=False)
    """Grants use of this volume's content alone."""
    created_at: datetime


@dataclass(frozen=True)
class Mount:
    path: str
    name: str
    volume_id: str
