"""Defines the tables that only a cluster fills. On a single machine they exist, and stay empty.

`hullbox.store.cluster` queries them in plain SQL, so look there too when you change one.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class ClusterRow(SQLModel, table=True):
    """Holds the cluster's id. A cluster's database has exactly one such row, and any other database has none."""

    __tablename__ = "cluster"

    id: str = Field(primary_key=True)


class ReplicaRow(SQLModel, table=True):
    """Holds the lease of one running replica."""

    __tablename__ = "replicas"

    id: str = Field(primary_key=True)
    expires_at: datetime = Field(sa_type=UtcTime)
    is_dead: bool
    """Another replica sets this after the lease has run out. From then on, this one can neither renew nor connect."""


class LockRow(SQLModel, table=True):
    """Holds a lock or a pin of one replica. Unlike PostgreSQL's own locks, it outlasts a restart of the database."""

    __tablename__ = "holds"

    key: str = Field(primary_key=True)
    """This names what is locked. Each pin has a key of its own, so pins never wait for each other."""
    replica: str = Field(foreign_key="replicas.id", ondelete="CASCADE")
    token: int = Field(sa_type=BigInteger)
    """The replica numbers its locks, so that its heartbeat can delete those that it has failed to release."""
    is_awaited: bool
    """This is true if another replica waits for the lock, and so should be notified of its release."""
    pin: str | None
    """For a pin, this is the id of the snapshot, build or volume that must not be cleaned up meanwhile."""


class WorkerRow(SQLModel, table=True):
    """Holds one lease of a worker, and the worker's capacity. A worker that loses its lease returns as a new row."""

    __tablename__ = "workers"
    __table_args__ = (Index("ix_workers_fit", "fit", "free_mib"),)

    id: int | None = Field(default=None, primary_key=True)
    """This is the lease number, by which sandboxes and warm VMs name their worker."""
    name: str
    address: str
    """The replicas reach the worker's relay at this host and port."""
    expires_at: datetime = Field(sa_type=UtcTime)
    fit: str
    """This names the worker's VMM and CPU. The worker can restore the memory of snapshots that have the same `fit`."""
    host_kernel: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    """This and the next two are the worker's `HostFeatures`. The flags are separated by spaces."""
    cpu_flags: str = Field(default="", sa_column_kwargs={"server_default": ""})
    agent_version: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    lineage: str
    """This is a hash of the worker's host, guest kernel and agent.

    A build whose `lineage` no worker has is out of date, and the engine saves its memory again.
    """
    status: dict[str, Any] | None = Field(sa_type=JSON)
    """This is the `WorkerStatus` from the latest renewal."""
    measures: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    """These are its `WorkerMeasures`. They are apart, because an earlier release cannot read a status with more."""
    limit_mib: int = Field(sa_type=BigInteger)
    """The memory sizes of the worker's VMs may add up to this much."""
    limit_vms: int
    free_mib: int = Field(sa_type=BigInteger, index=True)
    """This and `free_vms` are what is left of the limits. Placement lowers them, and each renewal counts them anew."""
    free_vms: int
    is_prepared: bool
    """This is true once the worker has started a VM, and so shown that it can. Until then it gets no sandbox."""
    is_draining: bool
    is_lost: bool
    """This is true once the lease has ended for good. The row stays until no sandbox is on the worker."""


class RemoteSnapshotRow(SQLModel, table=True):
    """Records that the bucket holds a snapshot. Replicas delete the objects that no row accounts for."""

    __tablename__ = "saved"

    id: str = Field(primary_key=True)
    fit: str
    """This names the VMM and the CPU that the memory was saved on. It is empty if the snapshot has no memory."""
    host_kernel: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    """This and the next two are the `HostFeatures` that the memory needs."""
    cpu_flags: str = Field(default="", sa_column_kwargs={"server_default": ""})
    agent_version: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    size_bytes: int = Field(sa_type=BigInteger)
    created_at: datetime = Field(sa_type=UtcTime)


class PackRow(SQLModel, table=True):
    """Records that a snapshot needs a pack, which is an object of compressed blocks in the bucket."""

    __tablename__ = "packs"

    saved_id: str = Field(primary_key=True, foreign_key="saved.id", ondelete="CASCADE")
    """This is the snapshot that needs the pack."""
    pack: str = Field(primary_key=True, index=True)
    """A pack is named by the id of the snapshot that uploaded it, which may have been deleted since."""


class CachedSnapshotRow(SQLModel, table=True):
    """Records that a worker has a snapshot in its local cache, which placement prefers."""

    __tablename__ = "cached"
    __table_args__ = (Index("ix_cached_saved_id", "saved_id", "shuffle"),)

    worker: int = Field(primary_key=True, foreign_key="workers.id", ondelete="CASCADE")
    saved_id: str = Field(primary_key=True, foreign_key="saved.id", ondelete="CASCADE")
    """This is the snapshot's id."""
    shuffle: float
    """This random number lets placement sample the workers that have the snapshot, without reading them all."""


class WarmVmRow(SQLModel, table=True):
    """Holds one `WarmVm`. A create claims the VM by deleting its row."""

    __tablename__ = "spares"
    __table_args__ = (Index("ix_spares_pool", "template_id", "tag", "created_at"),)

    id: str = Field(primary_key=True)
    template_id: str
    tag: str
    saved_id: str | None
    """This is `WarmVm.snapshot_id`, the snapshot that the VM started from."""
    worker: int = Field(foreign_key="workers.id", ondelete="CASCADE", index=True)
    is_ready: bool
    created_at: datetime = Field(sa_type=UtcTime)


class RateLimitWindowRow(SQLModel, table=True):
    """Counts the requests in the current window of one credential's rate limit."""

    __tablename__ = "windows"

    credential_id: str = Field(primary_key=True)
    began_at: datetime = Field(sa_type=UtcTime)
    spent: int = Field(sa_type=BigInteger)
    """This many requests have carried the credential since `began_at`."""
