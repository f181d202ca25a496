"""What the gateway must remember across its own restart: unsent audit records, DNS answers and spent requests.

Each write is one small transaction that is not synced, so it is made on the event loop and outlasts the process.
"""

import asyncio
import math
import sqlite3
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.domain.egress import MAX_WINDOW_SECONDS, AuditRecord, RateLimit
from hullbox.domain.errors import HostError

FORMAT_VERSION = 1
FACT_SECONDS = 24 * 3600
_MAX_UNSENT = 200_000
_BATCH = 1000
_RECORD = TypeAdapter(AuditRecord)
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB);
    CREATE TABLE IF NOT EXISTS facts (
        sandbox TEXT, name TEXT, address TEXT, at REAL, PRIMARY KEY (sandbox, name, address)
    );
    CREATE TABLE IF NOT EXISTS windows (credential TEXT PRIMARY KEY, began REAL, spent INTEGER);
    PRAGMA user_version = {FORMAT_VERSION};
"""


class StateError(Exception):
    """Nothing was written."""


class OverLimitError(Exception):
    def __init__(self, retry_seconds: int) -> None:
        self.retry_seconds = retry_seconds


class GatewayState:
    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, timeout=0.1)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise HostError(f"{path} is from a newer Hullbox. Upgrade Hullbox to open it.")
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise HostError(f"Cannot open {path}: {error}. Deleting it loses only the newest audit records.") from None
        self.has_news = asyncio.Event()

    def close(self) -> None:
        self._database.close()

    def write(self, records: Iterable[AuditRecord], charged: Mapping[str, RateLimit] | None = None) -> None:
        """Keep the records and charge every limit for one request, or do none of it."""
        try:
            with self._database as database:
                (unsent,) = database.execute(
                    "SELECT (SELECT max(number) FROM unsent) - (SELECT min(number) FROM unsent)"
                ).fetchone()
                if (unsent or 0) >= _MAX_UNSENT:
                    raise StateError("too many audit records wait for the server")
                if waits := [wait for owner, limit in (charged or {}).items() if (wait := self._charge(owner, limit))]:
                    raise OverLimitError(max(waits))
                rows = [(_RECORD.dump_json(record),) for record in records]
                database.executemany("INSERT INTO unsent (record) VALUES (?)", rows)
        except sqlite3.Error as error:
            raise StateError(str(error)) from None
        self.has_news.set()

    def unsent(self, received_through: int) -> list[tuple[int, bytes]]:
        with self._database as database:
            database.execute("DELETE FROM unsent WHERE number <= ?", [received_through])
            return database.execute("SELECT number, record FROM unsent ORDER BY number LIMIT ?", [_BATCH]).fetchall()

    def facts(self, sandbox_id: str, limit: int) -> list[tuple[str, str, float]]:
        """Names, addresses and times, oldest first."""
        query = "SELECT name, address, at FROM facts WHERE sandbox = ? AND at > ? ORDER BY at DESC LIMIT ?"
        return self._database.execute(query, [sandbox_id, time.time() - FACT_SECONDS, limit]).fetchall()[::-1]

    def change_facts(
        self, sandbox_id: str, learned: Iterable[tuple[str, str, float]], forgotten: Iterable[tuple[str, str]]
    ) -> None:
        try:
            with self._database as database:
                rows = [(sandbox_id, *fact) for fact in learned]
                database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", rows)
                keys = [(sandbox_id, *key) for key in forgotten]
                database.executemany("DELETE FROM facts WHERE (sandbox, name, address) = (?, ?, ?)", keys)
        except sqlite3.Error as error:
            raise StateError(str(error)) from None

    def purge(self) -> None:
        with self._database as database:
            database.execute("DELETE FROM facts WHERE at < ?", [time.time() - FACT_SECONDS])
            database.execute("DELETE FROM windows WHERE began < ?", [time.time() - MAX_WINDOW_SECONDS])

    def _charge(self, credential_id: str, limit: RateLimit) -> int:
        """Returns the seconds to wait, or 0 if it was charged. A window begins at its first request."""
        now = time.time()
        found = self._database.execute(
            "SELECT began, spent FROM windows WHERE credential = ?", [credential_id]
        ).fetchone()
        began, spent = found if found and now < found[0] + limit.seconds else (now, 0)
        if spent >= limit.requests:
            return math.ceil(began + limit.seconds - now)
        self._database.execute("INSERT OR REPLACE INTO windows VALUES (?, ?, ?)", [credential_id, began, spent + 1])
        return 0
