"""Creates the directories that the child processes need, gives them to the right accounts, and mounts the storage."""

import asyncio
import logging
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)


@contextmanager
def prepare_standalone(settings: Settings, layout: Layout, *, accept_loss: bool) -> Iterator[Storage]:
    """Prepare what a standalone server's three processes need, and yield the mounted storage.

    The engine deletes whatever is only in the database or only in the storage. So if one of the two is missing, and
    may merely be misplaced, this refuses to go on unless `accept_loss` is set.
    """
    _create_service_directories(settings, layout)
    has_database = _has_database(settings, layout)
    if has_database and not accept_loss and not has_storage(layout):
        raise _missing_data_error(f"Neither {layout.storage_image} nor the content of {layout.storage} is there")
    with prepare_for_vms(settings, layout) as storage:
        if not has_database and not accept_loss and _has_user_data(layout, storage):
            if settings.database_url:
                raise _missing_data_error("The database that database_url names is empty")
            raise _missing_data_error(f"The database {layout.database} is not there")
        yield storage


@contextmanager
def prepare_for_vms(settings: Settings, layout: Layout) -> Iterator[Storage]:
    """Prepare what a worker and its gateway need, and yield the mounted storage.

    At the end, the mount and the cgroups are released only if no VM is left, since VMs outlive the server.
    """
    service_account = pwd.getpwnam(settings.user)
    gateway_account = pwd.getpwnam(settings.gateway_user)
    layout.gateway_state.mkdir(mode=0o700, exist_ok=True)
    change_owner(layout.gateway_state, gateway_account.pw_uid, gateway_account.pw_gid)
    storage = Storage(layout)
    cgroups = Cgroups(layout.name)
    try:
        files.remove_tree(layout.runtime)
        _create_socket_directory(layout.gateway_socket, server=gateway_account, caller=service_account)
        _create_socket_directory(layout.relay_socket, server=service_account, caller=gateway_account)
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


def has_storage(layout: Layout) -> bool:
    """Say whether the data directory has storage, as an image or as a plain directory. It need not be mounted."""
    return layout.storage_image.exists() or Storage(layout).vms.exists()


def change_owner(root: Path, uid: int, gid: int) -> None:
    """Give a whole directory tree to an account. The root changes last, so that an interrupted run is repeated."""
    for _, _, file_names, directory_descriptor in os.fwalk(root, topdown=False):
        for name in [*file_names, "."]:
            os.chown(name, uid, gid, dir_fd=directory_descriptor, follow_symlinks=False)


def _create_service_directories(settings: Settings, layout: Layout) -> None:
    account = pwd.getpwnam(settings.user)
    for directory in layout.service_directories:
        directory.mkdir(mode=0o700, exist_ok=True)
        # Volumes are large, so they are walked only after a move to another host or account.
        if directory == layout.volumes and _belongs_to(directory, account):
            continue
        change_owner(directory, account.pw_uid, account.pw_gid)


def _belongs_to(path: Path, account: pwd.struct_passwd) -> bool:
    status = path.stat()
    return status.st_uid == account.pw_uid and status.st_gid == account.pw_gid


def _create_socket_directory(socket_path: Path, *, server: pwd.struct_passwd, caller: pwd.struct_passwd) -> None:
    """Create a directory that belongs to the account that serves the socket. The socket gets the caller's group."""
    directory = socket_path.parent
    directory.mkdir(parents=True)
    os.chown(directory, server.pw_uid, caller.pw_gid)
    directory.chmod(0o2750)


def _has_database(settings: Settings, layout: Layout) -> bool:
    """Say whether the configured database has been used. Refuse one that cannot be this installation's."""
    has_sqlite_file = layout.database.exists() and layout.database.stat().st_size > 0
    if settings.database_url is None:
        return has_sqlite_file
    if has_sqlite_file:
        raise HostError(
            f"The setting database_url is set, but this installation's records are in {layout.database}. "
            "Unset it, or give the server a new data directory."
        )
    # This import is slow, and a supervisor that uses SQLite never opens the database.
    from hullbox.store.backends.postgres import Postgres

    if asyncio.run(Postgres(settings.database_url).belongs_to_cluster()):
        raise HostError("The database that database_url names belongs to a cluster. To run a replica, pass --role api.")
    return not asyncio.run(Postgres(settings.database_url).is_empty())


def _has_user_data(layout: Layout, storage: Storage) -> bool:
    directories = (storage.vms, storage.suspended, storage.snapshots, layout.volumes)
    return any(any(directory.iterdir()) for directory in directories)


def _missing_data_error(problem: str) -> HostError:
    return HostError(
        f"{problem}, though this installation has been used. Put it back, or restore a backup. "
        "To start without it and lose every sandbox, template and volume, pass --accept-loss."
    )
