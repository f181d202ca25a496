"""Takes a data directory for one server, and readies it."""

import asyncio
import fcntl
import logging
import os
import pwd
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hullbox.config.layout import FORMAT_VERSION, Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.domain.keys import API_KEY, hash_api_key, hint_of, new_api_key
from hullbox.host import files, privileges
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)
_FIRST_START_BYTES = 2 * files.GIB


@contextmanager
def claimed(layout: Layout) -> Iterator[int]:
    """Yields the lock's descriptor. A child that inherits it holds the directory until it exits too."""
    layout.root.mkdir(parents=True, exist_ok=True)
    with open(os.open(layout.lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError(
                f"The data directory {layout.root} is in use by another server (pid {lock.read(20).decode().strip()}). "
                "Stop that one, or give this one its own with --data-dir."
            ) from None
        ensure_format(layout)
        lock.write(b"%-10d" % os.getpid())
        yield lock.fileno()


def server_pid(layout: Layout) -> int | None:
    """The pid of the server that has the data directory, if one has."""
    with suppress(FileNotFoundError), layout.lock_file.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read(20))
    return None


def stop_server(layout: Layout, timeout_seconds: float) -> None:
    if pid := server_pid(layout):
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + timeout_seconds
        while server_pid(layout) == pid:
            if time.monotonic() > deadline:
                raise HostError(f"The server (pid {pid}) did not stop in {timeout_seconds:g} s.")
            time.sleep(0.1)


def ensure_format(layout: Layout) -> None:
    layout.root.mkdir(parents=True, exist_ok=True)
    if not layout.format_file.exists():
        files.require_space(layout.root, _FIRST_START_BYTES, "a new data directory", "HULLBOX_DATA_DIR")
        if taken := [path.name for path in layout.contents if os.path.lexists(path)]:
            raise HostError(f"{layout.root} is not a Hullbox data directory, and holds {taken[0]}. Name an empty one.")
        files.write_atomically(layout.format_file, f"{FORMAT_VERSION}\n")
    else:
        require_known_format(layout.format_file.read_bytes(), layout.root)


def require_known_format(content: bytes, source: Path) -> None:
    if (found := content.decode(errors="replace").strip()) != str(FORMAT_VERSION):
        raise HostError(f"{source} has the format {found[:20]!r}, from a newer Hullbox. Upgrade Hullbox to open it.")


def first_key(layout: Layout) -> tuple[str, str]:
    """Its hash and its hint. It is made if its file is missing, and the file belongs to whoever ran sudo."""
    if not layout.key_file.exists():
        files.write_atomically(layout.key_file, new_api_key() + "\n", mode=0o600, owner=privileges.invoking_user())
    key = layout.key_file.read_text(errors="replace").strip()
    if not API_KEY.fullmatch(key):
        raise HostError(f"{layout.key_file} does not hold an API key. Delete it, and a new key is made.")
    return hash_api_key(key), hint_of(key)


@contextmanager
def furnished(settings: Settings, layout: Layout, *, accept_loss: bool) -> Iterator[Storage]:
    """Make one machine's folders, and mount its storage."""
    account = pwd.getpwnam(settings.user)
    for folder in layout.service_folders:
        folder.mkdir(mode=0o700, exist_ok=True)
        # Volumes are large, so they are gone through only after a move to another host or account.
        if folder != layout.volumes or (folder.stat().st_uid, folder.stat().st_gid) != (account.pw_uid, account.pw_gid):
            give(folder, account.pw_uid, account.pw_gid)
    # The engine deletes whatever only one of the two knows, so one that is merely misplaced must stop the start.
    has_database = _has_database(settings, layout)
    if has_database and not (accept_loss or layout.storage_image.exists() or Storage(layout).vms.exists()):
        raise _missing(f"Neither {layout.storage_image} nor the content of {layout.storage} is there")
    with hosting(settings, layout) as storage:
        shelves = (storage.vms, storage.suspended, storage.snapshots, layout.volumes)
        if not (has_database or accept_loss) and any(any(shelf.iterdir()) for shelf in shelves):
            raise _missing(
                "The database that database_url names is empty"
                if settings.database_url
                else f"The database {layout.database} is not there"
            )
        yield storage


@contextmanager
def hosting(settings: Settings, layout: Layout) -> Iterator[Storage]:
    """Ready what a worker and its gateway need. VMs that outlive them keep their mount and cgroups."""
    account, gateway = pwd.getpwnam(settings.user), pwd.getpwnam(settings.gateway_user)
    layout.gateway_state.mkdir(mode=0o700, exist_ok=True)
    give(layout.gateway_state, gateway.pw_uid, gateway.pw_gid)
    storage, cgroups = Storage(layout), Cgroups(layout.name)
    try:
        files.remove_tree(layout.runtime)
        # Each socket belongs to the account that serves it, and gets the group of the one that may call it.
        for path, server, caller in (
            (layout.gateway_socket, gateway, account),
            (layout.relay_socket, account, gateway),
        ):
            path.parent.mkdir(parents=True)
            os.chown(path.parent, server.pw_uid, caller.pw_gid)
            path.parent.chmod(0o2750)
        if storage.has_failed:
            log.error("The storage turned read-only, so running sandboxes lose their memory. Mounting it again.")
            for name in cgroups.names():
                cgroups.remove(name)
            storage.detach()
        storage.attach(settings.storage_size_gib)
        yield storage
    finally:
        files.remove_tree(layout.runtime)
        if not cgroups.names():
            cgroups.close()
            storage.detach()


def _has_database(settings: Settings, layout: Layout) -> bool:
    has_file = layout.database.exists() and layout.database.stat().st_size > 0
    if settings.database_url is None:
        return has_file
    if has_file:
        raise HostError(
            f"database_url is set, and this installation's records are in {layout.database}. "
            "Unset it, or give the server a new data directory."
        )
    from hullbox.store.backends.postgres import Postgres

    if asyncio.run(Postgres(settings.database_url).is_a_clusters()):
        raise HostError("The database that database_url names is a cluster's. Pass --role api.")
    return not asyncio.run(Postgres(settings.database_url).is_empty())


def give(top: Path, uid: int, gid: int) -> None:
    """The top comes last, so that an interrupted run is repeated."""
    for _, _, names, folder in os.fwalk(top, topdown=False):
        for name in (*names, "."):
            os.chown(name, uid, gid, dir_fd=folder, follow_symlinks=False)


def _missing(what: str) -> HostError:
    return HostError(
        f"{what}, though this installation has been used. Put it back, or restore a backup. "
        "To start without it and lose every sandbox, template and volume, pass --accept-loss."
    )
