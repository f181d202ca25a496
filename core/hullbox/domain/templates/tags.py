"""Defines the history of a template's tags: which builds each has pointed at, and since when."""

import uuid
from dataclasses import dataclass
from datetime import datetime

MAX_ASSIGNMENTS_PER_TAG = 100
"""A tag's history holds this many assignments, including the current one."""


@dataclass(frozen=True)
class TagAssignment:
    """Records that a tag was pointed at a build."""

    template_id: str
    tag: str
    assigned_at: datetime
    """Each assignment of a tag is later than the one before it."""
    build_id: str
    build_created_at: datetime
    build_finished_at: datetime | None

    @property
    def id(self) -> str:
        """Return a UUID that stays the same for as long as the assignment is kept."""
        name = f"{self.template_id}:{self.tag} {self.assigned_at.isoformat(timespec='microseconds')}"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


@dataclass(frozen=True)
class TagQuery:
    """Selects one page of a template's tags."""

    limit: int
    search: str = ""
    """Only the tags that contain this text are listed."""
    by_name: bool = False
    """If this is false, the tags are ordered by when they were last assigned."""
    ascending: bool = False
    after: tuple[datetime, str] | None = None
    """This is when the last tag on the previous page was assigned, and its name."""
