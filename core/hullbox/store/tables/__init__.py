"""Defines the schema, with one class for each table. SQLite and PostgreSQL have the same tables.

    teams        Teams, their API keys and their volumes.
    sandboxes    Sandboxes, their checkpoints, their labels, their events and their guests' history.
    events       Lifecycle events, webhooks, and their deliveries and attempts.
    templates    Templates, builds, tags and their history, build logs, cached layers, size snapshots and pools.
    credentials  Credentials, proxies' passwords, and the keys that sign identity tokens.
    services     Named services, and their grants to teams.
    audit        The audit log.
    actions      The action log.
    timeline     The entries of timelines, their numbering, and the processes that write them.
    metering     The meters of what teams consume, their spans, and the counts of traffic.
    requests     The requests that came with an idempotency key, and their replies.
    backups      Backups, and the snapshots that a running one needs.
    cluster      A cluster's replicas, locks, workers, snapshots in the bucket, warm VMs and rate limits.

Any change here needs a schema migration, and a test compares the two. A JSON column holds a domain value under the
names of its fields, so those names are part of the stored format too.

What differs between the two databases is defined only in its migration. That is the indexes `ix_suspended_by_*`, which
`sandbox_listing` uses, and SQLite's table `meter_days` with its triggers, which `metering.daily_sums` explains.

Tables and columns keep the names that they were released with. These differ from the words that the code uses:

    saved, saved_id  A snapshot, and its id.
    rest             A sandbox's downtime.
    parked           A sandbox is in an owner pause.
    labels           The metadata of a sandbox or a credential.
    spares           Warm VMs.
    holds            Locks and pins.

Every table is imported here, because foreign keys and `SQLModel.metadata` are complete only once all are defined.
"""

from hullbox.store.tables.actions import ActionRow
from hullbox.store.tables.audit import AuditRow
from hullbox.store.tables.backups import BackupPinRow, BackupRow
from hullbox.store.tables.cluster import (
    CachedSnapshotRow,
    ClusterRow,
    LockRow,
    PackRow,
    RateLimitWindowRow,
    RemoteSnapshotRow,
    ReplicaRow,
    WarmVmRow,
    WorkerRow,
)
from hullbox.store.tables.columns import UtcTime
from hullbox.store.tables.credentials import CredentialRow, ProxyPasswordRow, SigningKeyRow
from hullbox.store.tables.events import AttemptRow, DeliveryRow, LifecycleEventRow, WebhookRow
from hullbox.store.tables.metering import MeterRow, MeterSpanRow, MeterTrafficRow
from hullbox.store.tables.requests import KeyedRequestRow
from hullbox.store.tables.sandboxes import CheckpointRow, EventRow, GuestHistoryRow, LabelRow, SandboxRow
from hullbox.store.tables.services import ServiceGrantRow, ServiceRow
from hullbox.store.tables.teams import ApiKeyRow, TeamRow, VolumeRow
from hullbox.store.tables.templates import (
    BuildLogRow,
    BuildRow,
    LayerRow,
    PoolRow,
    SizeSnapshotRow,
    TagHistoryRow,
    TagRow,
    TemplateRow,
)
from hullbox.store.tables.timeline import TimelineEntryRow, TimelineRow, TimelineWriterRow

__all__ = [
    "ActionRow",
    "ApiKeyRow",
    "AttemptRow",
    "AuditRow",
    "BackupPinRow",
    "BackupRow",
    "BuildLogRow",
    "BuildRow",
    "CachedSnapshotRow",
    "CheckpointRow",
    "ClusterRow",
    "CredentialRow",
    "DeliveryRow",
    "EventRow",
    "GuestHistoryRow",
    "KeyedRequestRow",
    "LabelRow",
    "LayerRow",
    "LifecycleEventRow",
    "LockRow",
    "MeterRow",
    "MeterSpanRow",
    "MeterTrafficRow",
    "PackRow",
    "PoolRow",
    "ProxyPasswordRow",
    "RateLimitWindowRow",
    "RemoteSnapshotRow",
    "ReplicaRow",
    "SandboxRow",
    "ServiceGrantRow",
    "ServiceRow",
    "SigningKeyRow",
    "SizeSnapshotRow",
    "TagHistoryRow",
    "TagRow",
    "TeamRow",
    "TemplateRow",
    "TimelineEntryRow",
    "TimelineRow",
    "TimelineWriterRow",
    "UtcTime",
    "VolumeRow",
    "WarmVmRow",
    "WebhookRow",
    "WorkerRow",
]
