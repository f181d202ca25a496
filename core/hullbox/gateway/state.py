"""Stores what must outlast a gateway process: unsent audit records and traffic counts, DNS answers and rate limits.

Each write is one small transaction that is not synced to disk. So it is quick enough to run on the event loop, and it
survives a crash of the process, though not one of the host.
"""

import asyncio
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.domain.errors import HostError
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.network.credential import MAX_WINDOW_SECONDS, RateLimit
from hullbox.domain.network.egress import AuditRecord
from hullbox.gateway.write_lock import WriteLock

DnsAnswer = tuple[str, str, float]
"""This is a name, one of its addresses, and the time at which a sandbox was given that address."""

FORMAT_VERSION = 1
DNS_ANSWER_SECONDS = 24 * 3600
_MAX_UNSENT_RECORDS_PER_TEAM = 200_000
_RECORDS_PER_BATCH = 1000
_MAX_UNSENT_TRAFFIC_COUNTS = 1_000_000
_OPEN_WAIT_SECONDS = 30
_RECORD = TypeAdapter(AuditRecord)
_TRAFFIC_COUNT = TypeAdapter(TrafficCount)
# `unsent` holds audit records, `facts` holds DNS answers, and `windows` holds each rate limit's current window.
# `traffic` holds the latest form of each traffic count that is unsent. It gets a new number whenever it has grown.
# Triggers keep each team's count of unsent records in `backlogs`, also while an earlier release has the file.
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB);
    CREATE TABLE IF NOT EXISTS facts (
        sandbox TEXT, name TEXT, address TEXT, at REAL, PRIMARY KEY (sandbox, name, address)
    );
    CREATE TABLE IF NOT EXISTS windows (credential TEXT PRIMARY KEY, began REAL, spent INTEGER);
    CREATE TABLE IF NOT EXISTS traffic (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, count BLOB);
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS backlogs AS
        SELECT json_extract(CAST(record AS TEXT), '$.team_id') AS team, count(*) AS records FROM unsent GROUP BY team;
    CREATE UNIQUE INDEX IF NOT EXISTS backlog_by_team ON backlogs (team);
    CREATE TRIGGER IF NOT EXISTS record_added AFTER INSERT ON unsent BEGIN
        INSERT INTO backlogs VALUES (json_extract(CAST(new.record AS TEXT), '$.team_id'), 1)
            ON CONFLICT (team) DO UPDATE SET records = records + 1;
    END;
    CREATE TRIGGER IF NOT EXISTS record_sent AFTER DELETE ON unsent BEGIN
        UPDATE backlogs SET records = records - 1 WHERE team = json_extract(CAST(old.record AS TEXT), '$.team_id');
    END;
    COMMIT;
    PRAGMA user_version = {FORMAT_VERSION};
"""


class StateError(Exception):
    """A write failed, and nothing of it was stored."""


class StateBusyError(StateError):
    """Another gateway process kept the file locked, so the same write may succeed later."""


class OverLimitError(Exception):
    """A credential has reached its rate limit, and nothing was stored or charged."""

    def __init__(self, retry_seconds: int) -> None:
        self.retry_seconds = retry_seconds


class GatewayState:
    """Reads and writes the gateway's SQLite file. It caches nothing, so several processes can share the file.

    Each of those has to set `is_shared`. A write that fails raises `StateError`.
    """

    def __init__(self, path: Path, *, is_shared: bool = False) -> None:
        self._lock = WriteLock(path.parent) if is_shared else None
        try:
            with self._turn(_OPEN_WAIT_SECONDS):
                self._database = sqlite3.connect(path, timeout=0.1)
                if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                    raise HostError(f"{path} is from a newer Hullbox. Upgrade Hullbox to open it.")
                self._database.executescript(_SCHEMA)
        except TimeoutError as error:
            raise HostError(f"Cannot open {path}: {error}.") from None
        except sqlite3.Error as error:
            raise HostError(f"Cannot open {path}: {error}. Deleting it loses only the newest audit records.") from None
        self.has_new_records = asyncio.Event()
        """This is set only by the writes of this process."""

    def close(self) -> None:
        self._database.close()
        if self._lock:
            self._lock.close()

    def write_records(self, records: Sequence[AuditRecord], limits: Mapping[str, RateLimit] | None = None) -> None:
        """Store the records and charge one request to every limit, or raise and do none of it."""
        rows = [(_RECORD.dump_json(record),) for record in records]
        with self._transaction() as database:
            # The lock comes before the reads, so that two processes cannot both spend a limit's last request.
            database.execute("BEGIN IMMEDIATE")
            is_full = "SELECT 1 FROM backlogs WHERE team = ? AND records > ?"
            for team_id in {record.team_id for record in records}:
                if database.execute(is_full, [team_id, _MAX_UNSENT_RECORDS_PER_TEAM]).fetchone():
                    raise StateError("too many audit records wait for the server")
            if limits:
                retry_seconds = max(self._charge(credential_id, limit) for credential_id, limit in limits.items())
                if retry_seconds:
                    raise OverLimitError(retry_seconds)
            database.executemany("INSERT INTO unsent (record) VALUES (?)", rows)
        self.has_new_records.set()

    def next_records(self, received_through: int) -> list[tuple[int, bytes]]:
        """Delete the records that the engine has received, and return the next batch with each record's number."""
        with self._transaction() as database:
            database.execute("DELETE FROM unsent WHERE number <= ?", [received_through])
            query = "SELECT number, record FROM unsent ORDER BY number LIMIT ?"
            return database.execute(query, [_RECORDS_PER_BATCH]).fetchall()

    def write_traffic(self, count: TrafficCount) -> None:
        """Store a count of traffic, in place of its earlier form."""
        row = [count.id, _TRAFFIC_COUNT.dump_json(count)]
        with self._transaction() as database:
            database.execute("INSERT OR REPLACE INTO traffic (id, count) VALUES (?, ?)", row)
        self.has_new_records.set()

    def next_traffic(self, received_through: int) -> list[tuple[int, bytes]]:
        """Delete the counts that the engine has received, and return the next batch with each count's number."""
        with self._transaction() as database:
            database.execute("DELETE FROM traffic WHERE number <= ?", [received_through])
            query = "SELECT number, count FROM traffic ORDER BY number LIMIT ?"
            return database.execute(query, [_RECORDS_PER_BATCH]).fetchall()

    def dns_answers(self, sandbox_id: str, limit: int) -> list[DnsAnswer]:
        """Return the sandbox's latest answers, oldest first."""
        query = "SELECT name, address, at FROM facts WHERE sandbox = ? AND at > ? ORDER BY at DESC LIMIT ?"
        newest_first = self._database.execute(query, [sandbox_id, time.time() - DNS_ANSWER_SECONDS, limit]).fetchall()
        return newest_first[::-1]

    def update_dns_answers(
        self, sandbox_id: str, added: Iterable[DnsAnswer], removed: Iterable[tuple[str, str]]
    ) -> None:
        """Store some answers, and delete others, which are given by name and address."""
        with self._transaction() as database:
            rows = [(sandbox_id, *answer) for answer in added]
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", rows)
            keys = [(sandbox_id, *key) for key in removed]
            database.executemany("DELETE FROM facts WHERE (sandbox, name, address) = (?, ?, ?)", keys)

    def purge(self) -> None:
        """Delete the DNS answers and the rate limit windows that have expired, and the empty backlogs.

        The oldest counts of traffic go too, if the engine has left too many uncollected.
        """
        with self._transaction() as database:
            newest_excess = "SELECT number FROM traffic ORDER BY number DESC LIMIT 1 OFFSET ?"
            database.execute(f"DELETE FROM traffic WHERE number <= ({newest_excess})", [_MAX_UNSENT_TRAFFIC_COUNTS])
            database.execute("DELETE FROM facts WHERE at < ?", [time.time() - DNS_ANSWER_SECONDS])
            database.execute("DELETE FROM backlogs WHERE records = 0")
            database.execute("DELETE FROM windows WHERE began < ?", [time.time() - MAX_WINDOW_SECONDS])

    def _turn(self, wait_seconds: float | None = None) -> AbstractContextManager[None]:
        return self._lock.held(wait_seconds) if self._lock else nullcontext()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._turn(), self._database as database:
                yield database
        except TimeoutError as error:
            raise StateBusyError(str(error)) from None
        except sqlite3.Error as error:
            raise StateError(str(error)) from None

    def _charge(self, credential_id: str, limit: RateLimit) -> int:
        """Charge one request and return 0, or return the seconds to wait. A window begins at its first request."""
        now = time.time()
        query = "SELECT began, spent FROM windows WHERE credential = ?"
        window = self._database.execute(query, [credential_id]).fetchone()
        is_current = window and window[0] <= now < window[0] + limit.seconds  # The clock may have been set back.
        began, spent = window if is_current else (now, 0)
        if spent >= limit.requests:
            return math.ceil(began + limit.seconds - now)
        self._database.execute("INSERT OR REPLACE INTO windows VALUES (?, ?, ?)", [credential_id, began, spent + 1])
        return 0
