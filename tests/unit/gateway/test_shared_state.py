"""Gateway processes take turns at writing one file, and one that hangs or dies does not stop the others."""

import json
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from unittest import mock

import pytest

from hullbox.domain.network.credential import Scope
from hullbox.domain.network.egress import Grant, NetworkPolicy, ResolvedCredential
from hullbox.gateway import write_lock
from hullbox.gateway.audit import Auditor
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.state import GatewayState, StateBusyError

GRANT = Grant("team", NetworkPolicy())
SECRET = ResolvedCredential("id", "key", Scope.TEAM, 1, "canary", (), {})
WRITER = """
import contextlib, pathlib, sys
from hullbox.domain.network.credential import RateLimit, Scope
from hullbox.domain.network.egress import Grant, NetworkPolicy, ResolvedCredential
from hullbox.gateway import audit, state, write_lock
write_lock.WAIT_SECONDS = 60
shared = state.GatewayState(pathlib.Path(sys.argv[1]), is_shared=True)
auditor = audit.Auditor(shared, sys.argv[2], Grant("team", NetworkPolicy()))
secret = ResolvedCredential("id", "key", Scope.TEAM, 1, "canary", (), {})
print(flush=True)
sys.stdin.read()
for _ in range(1000):
    with contextlib.suppress(state.OverLimitError):
        auditor.record_injection("a.test", "a.test", [secret], {}, {"id": RateLimit(2500, 3600)})
    auditor.record("dns", "allow", "a.test", None, {})
print(pathlib.Path(sys.argv[1] + "-wal").stat().st_size)
"""
HOLDER = """
import pathlib, sys
from hullbox.gateway.write_lock import WriteLock
with WriteLock(pathlib.Path(sys.argv[1])).held():
    print(flush=True)
    sys.stdin.read()
"""


def python(script, *arguments):
    return subprocess.Popen([sys.executable, "-c", script, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def records(state):
    found, through = [], 0
    while batch := state.next_records(through):
        found += [json.loads(record) for _, record in batch]
        through = batch[-1][0]
    return found


def test_processes_that_write_at_once_share_a_limit_lose_nothing_and_keep_the_log_small(tmp_path):
    path = tmp_path / "ledger.db"
    with closing(sqlite3.connect(path)) as first_release, first_release:
        first_release.execute("CREATE TABLE unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB)")
        first_release.execute("INSERT INTO unsent (record) VALUES (?)", [b'{"team_id": "team", "action": "old"}'])
        first_release.execute("PRAGMA user_version = 1")
    with ExitStack() as undo:
        writers = [undo.enter_context(python(WRITER, path, name)) for name in "abc"]
        assert [writer.stdout.readline() for writer in writers] == [b"\n"] * 3
        for writer in writers:
            writer.stdin.close()
        log_bytes = [int(writer.stdout.read()) for writer in writers]
    assert max(log_bytes) < 8 * 2**20
    with closing(GatewayState(path)) as state:
        assert Counter(record["action"] for record in records(state)) == {"old": 1, "inject": 2500, "allow": 3000}


async def test_a_process_that_hangs_with_the_lock_is_waited_for_once_and_no_count_is_lost(tmp_path, clock, monkeypatch):
    waiting = mock.Mock(now=0)
    waiting.monotonic = lambda: waiting.now
    waiting.sleep = lambda seconds: setattr(waiting, "now", waiting.now + 0.25)
    monkeypatch.setattr(write_lock, "time", waiting)
    with closing(GatewayState(tmp_path / "ledger.db", is_shared=True)) as state, python(HOLDER, tmp_path) as holder:
        holder.stdout.readline()
        auditor = Auditor(state, "box", GRANT)
        for _ in range(3):
            auditor.record("dns", "deny", "a.test", None, {})
            Outcome(auditor, "a.test", {}).end()
        with pytest.raises(StateBusyError):
            auditor.record_injection("a.test", "a.test", [SECRET], {}, {})
        await clock.advance(20)
        assert waiting.now == write_lock.WAIT_SECONDS

        holder.kill()
        holder.wait()
        await clock.advance(10)
        assert [(record["action"], record["count"]) for record in records(state)] == [("deny", 3), ("complete", 3)]
