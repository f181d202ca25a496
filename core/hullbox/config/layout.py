"""Names the files, directories and sockets of one installation."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layout:
    """Gives the paths of the installation whose data directory is `root`. It creates nothing."""

    root: Path

    @property
    def format_file(self) -> Path:
        """This holds FORMAT_VERSION, which covers the names in this class and the directories of `storage`."""
        return self.root / "format"

    @property
    def lock_file(self) -> Path:
        return self.root / "lock"

    @property
    def key_file(self) -> Path:
        return self.root / "api-key"

    @property
    def endpoint_file(self) -> Path:
        return self.root / "endpoint.json"

    @property
    def tls(self) -> Path:
        """This holds Hullbox's certificate authorities. Only root can read their keys."""
        return self.root / "tls"

    @property
    def state(self) -> Path:
        """This holds the database, and belongs to the service account."""
        return self.root / "state"

    @property
    def database(self) -> Path:
        return self.state / "hullbox.db"

    @property
    def keys(self) -> Path:
        """This belongs to the service account. It is apart from `state`, so a copy of the database holds no key."""
        return self.root / "keys"

    @property
    def keyring(self) -> Path:
        return self.keys / "credentials.json"

    @property
    def volumes(self) -> Path:
        """This holds a directory for each volume, and belongs to the service account."""
        return self.root / "volumes"

    @property
    def uploads(self) -> Path:
        """This caches the files of template builds, and belongs to the service account."""
        return self.root / "uploads"

    @property
    def service_directories(self) -> tuple[Path, ...]:
        """These are the directories that belong to the service account."""
        return self.state, self.keys, self.volumes, self.uploads

    @property
    def images(self) -> Path:
        """This holds imported images, and those that are being pulled."""
        return self.root / "images"

    @property
    def gateway_state(self) -> Path:
        return self.root / "gateway"

    @property
    def gateway_database(self) -> Path:
        """This is the SQLite file of `hullbox.gateway.state`, which all gateway processes share."""
        return self.gateway_state / "ledger.db"

    @property
    def storage(self) -> Path:
        return self.root / "storage"

    @property
    def storage_image(self) -> Path:
        return self.root / "storage.img"

    @property
    def reserve(self) -> Path:
        """This file takes up some space while there is plenty, to be given up when the disk is full."""
        return self.root / "reserve"

    @property
    def backup_scratch(self) -> Path:
        """A running backup locks this directory, and keeps its temporary files in it."""
        return self.root / "backup.partial"

    @property
    def cluster_file(self) -> Path:
        """This says which cluster the directory belongs to, and for a worker which lease it holds."""
        return self.root / "cluster.json"

    @property
    def lease_file(self) -> Path:
        """This says until when a worker's VMs may run."""
        return self.root / "lease"

    @property
    def contents(self) -> tuple[Path, ...]:
        """A server makes these, once the directory is its own."""
        own = (
            self.key_file,
            self.endpoint_file,
            self.tls,
            self.images,
            self.gateway_state,
            self.cluster_file,
            self.lease_file,
            self.backup_scratch,
        )
        return *own, *self.service_directories, self.storage, self.storage_image

    @cached_property
    def name(self) -> str:
        """This tells this installation's cgroups and sockets from those of others on the host."""
        return "hullbox-" + hashlib.sha256(bytes(self.root)).hexdigest()[:12]

    @property
    def runtime(self) -> Path:
        """This holds the sockets. It is outside the data directory, because a socket's path has at most 107 bytes."""
        return Path("/run") / self.name

    @property
    def restart_counts(self) -> Path:
        """The supervisor keeps here how often each of its children has died, and the worker reports that."""
        return self.runtime / "restarts.json"

    @property
    def worker_socket(self) -> Path:
        return self.runtime / "worker.sock"

    @property
    def handoff_socket(self) -> Path:
        """The worker hands out sockets here with which to connect to a guest."""
        return self.runtime / "handoff.sock"

    @property
    def listeners_socket(self) -> Path:
        """The worker hands the gateway each sandbox's listening sockets here."""
        return self.runtime / "listeners.sock"

    @property
    def gateway_socket(self) -> Path:
        return self.runtime / "gateway" / "gateway.sock"

    def socket_of_gateway(self, number: int) -> Path:
        """Return the socket of one gateway process. The first has `gateway_socket`, and the others are beside it."""
        return self.gateway_socket.with_stem(f"gateway-{number}") if number else self.gateway_socket

    @property
    def relay_socket(self) -> Path:
        """The gateway reaches the cluster through this."""
        return self.runtime / "relay" / "relay.sock"
