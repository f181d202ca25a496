"""Locks a data directory for one server, checks its format, and creates its first API key."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hullbox.config.layout import FORMAT_VERSION, Layout
from hullbox.domain.errors import HostError
from hullbox.domain.keys import API_KEY, hash_api_key, hint_of, new_api_key
from hullbox.host import files, privileges

_FIRST_START_BYTES = 2 * files.GIB
_MAX_PID_BYTES = 20
_STOP_POLL_SECONDS = 0.1


@contextmanager
def lock(layout: Layout) -> Iterator[int]:
    """Lock the data directory, creating it if it is new, and yield the lock's descriptor.

    A child process that inherits the descriptor keeps the directory locked until it has exited too.
    """
    layout.root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(layout.lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "r+b", buffering=0) as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = lock_file.read(_MAX_PID_BYTES).decode().strip()
            raise HostError(
                f"The data directory {layout.root} is in use by another server (pid {pid}). "
                "Stop that server, or choose another directory with --data-dir."
            ) from None
        ensure_format(layout)
        lock_file.write(b"%-10d" % os.getpid())  # The padding overwrites a longer pid.
        yield descriptor


@contextmanager
def backup_lock(layout: Layout) -> Iterator[None]:
    """Keep any other backup of a single machine from running, and remove the files that a killed one has left."""
    with layout.format_file.open("rb") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError(f"Another backup of {layout.root} is running. Wait for it to end.") from None
        files.remove_tree(layout.backup_scratch)
        yield


def server_pid(layout: Layout) -> int | None:
    """Return the pid of the server that has locked the data directory, or None if it is not locked."""
    with suppress(FileNotFoundError), layout.lock_file.open("rb") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock_file.read(_MAX_PID_BYTES))
    return None


def stop_server(layout: Layout, timeout_seconds: float) -> None:
    """Ask the data directory's server to stop, if one is running, and wait for it to release the lock."""
    pid = server_pid(layout)
    if not pid:
        return
    os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + timeout_seconds
    while server_pid(layout) == pid:
        if time.monotonic() > deadline:
            raise HostError(f"The server (pid {pid}) did not stop within {timeout_seconds:g} seconds.")
        time.sleep(_STOP_POLL_SECONDS)


def ensure_format(layout: Layout) -> None:
    """Check the format version of an existing data directory, or record it in a new one."""
    layout.root.mkdir(parents=True, exist_ok=True)
    if layout.format_file.exists():
        require_known_format(layout.format_file.read_bytes(), layout.root)
        return
    files.require_space(layout.root, _FIRST_START_BYTES, "a new data directory", "HULLBOX_DATA_DIR")
    for path in layout.contents:
        if os.path.lexists(path):
            raise HostError(
                f"{layout.root} is not a Hullbox data directory, and already holds {path.name}. "
                "Choose an empty directory."
            )
    files.write_atomically(layout.format_file, f"{FORMAT_VERSION}\n")


def require_known_format(content: bytes, source: Path) -> None:
    """Check the content of a `format` file. `source` is the data directory or the backup that it came from."""
    version = content.decode(errors="replace").strip()
    if version != str(FORMAT_VERSION):
        raise HostError(f"{source} has the format {version[:20]!r}, from a newer Hullbox. Upgrade Hullbox to open it.")


def ensure_first_key(layout: Layout) -> tuple[str, str]:
    """Return the hash and the hint of the first API key.

    If its file is missing, this creates a new key in a file that belongs to whoever ran sudo.
    """
    if not layout.key_file.exists():
        files.write_atomically(layout.key_file, new_api_key() + "\n", mode=0o600, owner=privileges.invoking_user())
    key = layout.key_file.read_text(errors="replace").strip()
    if not API_KEY.fullmatch(key):
        raise HostError(f"{layout.key_file} does not hold an API key. Delete it, and the next start creates a new key.")
    return hash_api_key(key), hint_of(key)
