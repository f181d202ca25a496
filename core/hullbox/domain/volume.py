"""Defines volumes, which are directories of files that outlive the sandboxes that mount them."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Volume:
    """Holds the record of one volume. Its files are not in the database."""

    id: str
    """This is a UUID, which becomes part of a path."""
    team_id: str
    name: str
    token: str = field(repr=False)
    """This token grants access to the content of this volume alone."""
    created_at: datetime


@dataclass(frozen=True)
class Mount:
    """Says where a sandbox mounts a volume."""

    path: str
    """This is the mount point in the guest."""
    name: str
    """This is the volume's name."""
    volume_id: str
