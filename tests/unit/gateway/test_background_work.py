"""The gateway's background work logs its failures and goes on."""

import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.audit import Auditor
from hullbox.gateway.daemon import purging
from hullbox.gateway.state import GatewayState, StateError


@pytest.mark.parametrize("failure", [sqlite3.OperationalError("the disk is full"), ValueError("a bug")], ids=repr)
async def test_a_purge_that_fails_is_logged_and_tried_again(clock, caplog, failure):
    state = Mock()
    state.purge.side_effect = [failure, None, None]
    async with purging(state):
        await clock.advance(10)
        assert state.purge.call_count == 2
        await clock.advance(3600)
        assert state.purge.call_count == 3
    await clock.advance(7200)
    assert state.purge.call_count == 3
    assert caplog.messages == [f"Will purge the gateway's state again: {failure}"]


async def test_a_summary_that_cannot_be_written_is_logged_and_the_next_is_written(clock, caplog, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.token_bucket.TokenBucket.take", lambda bucket: False)
    with closing(GatewayState(":memory:")) as state:
        auditor = Auditor(state, "box", Grant("team", NetworkPolicy()))
        with monkeypatch.context() as patch:
            patch.setattr(state, "write_records", Mock(side_effect=StateError("the disk is full")))
            auditor.record("dns", "deny", "a.test", None, {})
            await clock.advance(10)
        assert caplog.messages == ["Lost 1 audit record(s) of sandbox box: the disk is full"]
        auditor.record("dns", "deny", "b.test", None, {})
        await clock.advance(10)
        assert len(state.next_records(0)) == 1
