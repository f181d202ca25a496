"""Defines a question about what was consumed in a period, and its answer."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

MAX_REPORT_ROWS = 50_000
MAX_METADATA_CHARACTERS = 8192
"""This much of a sandbox's metadata is kept for reports, counting its keys and its values."""


@dataclass(frozen=True)
class Grouping:
    """Says by what a report is divided, apart from time."""

    team: bool = False
    template: bool = False
    key: bool = False
    metadata_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConsumptionQuery:
    """Asks what was consumed from `since` until just before `until`. A filter that is None matches everything."""

    since: datetime
    until: datetime
    team_id: str | None = None
    key_id: str | None = None
    grouping: Grouping = Grouping()
    bucket: timedelta | None = None
    """The period is divided at each multiple of this since 1970, in UTC."""


@dataclass(frozen=True)
class Consumption:
    """Adds up what was consumed. `docs/usage.md` says exactly what each figure counts."""

    vcpu_seconds: float = 0
    memory_mib_seconds: float = 0
    disk_mib_seconds: float = 0
    snapshot_mib_seconds: float = 0
    volume_mib_seconds: float = 0
    egress_sent_bytes: int = 0
    egress_received_bytes: int = 0
    sandboxes: int = 0
    builds: int = 0


@dataclass(frozen=True)
class Group:
    """Says whose consumption a row holds. A field is None if the report is not divided by it, or it has no value."""

    team_id: str | None = None
    team_name: str | None = None
    template_id: str | None = None
    template_name: str | None = None
    key_id: str | None = None
    key_name: str | None = None
    metadata: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class ConsumptionRow:
    """Holds what one group consumed in one bucket, or in the whole period."""

    since: datetime
    until: datetime
    group: Group
    consumption: Consumption


@dataclass(frozen=True)
class ConsumptionReport:
    """Answers a `ConsumptionQuery`. Its period is the part of the query's that has passed and is still kept."""

    since: datetime
    until: datetime
    rows: list[ConsumptionRow]
    """These are in the order of their times, and then of their groups' names. None has only zeros."""
    total: Consumption
