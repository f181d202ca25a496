"""A volume's folder and its index, which several processes use at once."""

import os
import sqlite3
import stat
import time
from contextlib import closing

FORMAT_VERSION = 1
INDEX, DATA = "index.db", "data"
ROOT = 1
BLOCK_BYTES = 4096
FIRST_USER = 1000
"""The uid and gid of `user` in most templates."""
_BUSY_SECONDS = 60
_ENTRY_BYTES = 512

# A node costs its size, rounded down to blocks, and one block more.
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
    pass


def create(folder: str, *, is_shared: bool = False) -> None:
    """Its group may change it too, since every sandbox's server has a uid of its own."""
    for path in (folder, f"{folder}/{DATA}"):
        os.mkdir(path)
        os.chmod(path, 0o770)
    os.close(os.open(f"{folder}/{INDEX}", os.O_CREAT | os.O_EXCL))
    os.chmod(f"{folder}/{INDEX}", 0o660)
    index = sqlite3.connect(f"{folder}/{INDEX}", isolation_level=None)
    try:
        index.executescript(_journal(is_shared) + _SCHEMA)
        root = (ROOT, stat.S_IFDIR | 0o777, FIRST_USER, FIRST_USER, 1, 0, *[time.time_ns()] * 3, None)
        index.execute("INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", root)
    finally:
        index.close()


def share(folder: str) -> None:
    """Ready a copy of one machine's volume for a cluster."""
    with closing(connect(folder)) as index:
        index.executescript(_journal(is_shared=True))


def _journal(is_shared: bool) -> str:
    """A write-ahead log needs shared memory, so several hosts must do with a rollback journal and file locks."""
    return f"PRAGMA journal_mode = {'DELETE' if is_shared else 'WAL'};"


def connect(folder: str) -> sqlite3.Connection:
    os.stat(path := os.path.join(folder, INDEX))  # SQLite would make a missing one.
    index = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if (found := index.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise UnknownFormatError(f"The volume has the format {found}, from a newer Hullbox")
        index.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")
    except BaseException:
        index.close()
        raise
    return index
