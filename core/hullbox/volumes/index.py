"""Creates and opens a volume's index, an SQLite database that several processes use at once."""

import os
import sqlite3
import stat
import time
from contextlib import closing

FORMAT_VERSION = 1
INDEX = "index.db"
DATA = "data"
"""This directory holds each file's bytes, under the file's inode number."""
ROOT = 1
BLOCK_BYTES = 4096
FIRST_USER = 1000
"""This is the uid and gid of `user` in most templates."""
_BUSY_SECONDS = 60
_ENTRY_BYTES = 512

# `nodes` has the inodes, and `entries` their names. `holds` counts each holder's open files. `replies` has the latest
# FUSE replies, for requests that are sent again. Triggers keep `usage` current: an inode costs its size, rounded down
# to blocks, and one block more.
_SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
BEGIN;
CREATE TABLE nodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, mode, uid, gid, links, size, atime_ns, mtime_ns, ctime_ns, target
);
CREATE INDEX orphans ON nodes (id) WHERE links = 0;
CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, folder INTEGER, name BLOB, node INTEGER);
CREATE UNIQUE INDEX names ON entries (folder, name);
CREATE INDEX listing ON entries (folder, id);
CREATE INDEX parents ON entries (node);
CREATE TABLE holds (node INTEGER, holder TEXT, count INTEGER, PRIMARY KEY (node, holder)) WITHOUT ROWID;
CREATE TABLE replies (id INTEGER PRIMARY KEY, request BLOB, reply BLOB);
CREATE TABLE usage (bytes INTEGER);
INSERT INTO usage VALUES (0);
CREATE TRIGGER node_made AFTER INSERT ON nodes
    BEGIN UPDATE usage SET bytes = bytes + {BLOCK_BYTES}; END;
CREATE TRIGGER node_resized AFTER UPDATE OF size ON nodes WHEN new.size / {BLOCK_BYTES} != old.size / {BLOCK_BYTES}
    BEGIN UPDATE usage SET bytes = bytes + (new.size / {BLOCK_BYTES} - old.size / {BLOCK_BYTES}) * {BLOCK_BYTES}; END;
CREATE TRIGGER node_gone AFTER DELETE ON nodes
    BEGIN UPDATE usage SET bytes = bytes - (old.size / {BLOCK_BYTES} + 1) * {BLOCK_BYTES}; END;
CREATE TRIGGER entry_made AFTER INSERT ON entries BEGIN UPDATE usage SET bytes = bytes + {_ENTRY_BYTES}; END;
CREATE TRIGGER entry_gone AFTER DELETE ON entries BEGIN UPDATE usage SET bytes = bytes - {_ENTRY_BYTES}; END;
COMMIT;
"""


class UnknownFormatError(Exception):
    """The volume was made by a newer Hullbox."""


def create(directory: str, *, is_shared: bool = False) -> None:
    """Create an empty volume. Its group may change it too, since every sandbox's server has a uid of its own."""
    for path in (directory, f"{directory}/{DATA}"):
        os.mkdir(path)
        os.chmod(path, 0o770)
    index_path = f"{directory}/{INDEX}"
    os.close(os.open(index_path, os.O_CREAT | os.O_EXCL))
    os.chmod(index_path, 0o660)
    with closing(sqlite3.connect(index_path, isolation_level=None)) as index:
        index.executescript(_journal_pragma(is_shared) + _SCHEMA)
        now = time.time_ns()
        root = (ROOT, stat.S_IFDIR | 0o777, FIRST_USER, FIRST_USER, 1, 0, now, now, now, None)
        index.execute("INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", root)


def share(directory: str) -> None:
    """Prepare a copy of a single machine's volume for use by a cluster."""
    with closing(connect(directory)) as index:
        index.executescript(_journal_pragma(is_shared=True))


def connect(directory: str) -> sqlite3.Connection:
    """Open the index of the volume in that directory."""
    path = os.path.join(directory, INDEX)
    os.stat(path)  # This raises if the index is missing, where SQLite would create it.
    index = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        (version,) = index.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise UnknownFormatError(f"The volume has the format {version}, from a newer Hullbox")
        index.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")
    except BaseException:
        index.close()
        raise
    return index


def used_bytes(directory: str) -> int:
    """Return the size of the volume in that directory, as its limit counts it."""
    with closing(connect(directory)) as index:
        return int(index.execute("SELECT bytes FROM usage").fetchone()[0])


def _journal_pragma(is_shared: bool) -> str:
    """A write-ahead log needs shared memory, so a volume that several hosts share has a rollback journal instead."""
    return f"PRAGMA journal_mode = {'DELETE' if is_shared else 'WAL'};"
