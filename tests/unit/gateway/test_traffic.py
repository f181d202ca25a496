"""The gateway counts each sandbox's bytes as they pass, and keeps the counts until the engine has them."""

import asyncio
import json
from contextlib import closing
from unittest import mock

import grpc
import pytest

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.audit import Auditor
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.state import GatewayState, StateError
from hullbox.gateway.traffic import SAVE_SECONDS, TrafficCounter
from hullbox.rpc import wire
from hullbox.rpc.gateway import GatewayClient
from tests.harness.loopback_gateway import post


def saved(state):
    counts = [json.loads(count) for _, count in state.next_traffic(0)]
    return [(count["sent_bytes"], count["received_bytes"]) for count in counts]


@pytest.fixture
def state():
    with closing(GatewayState(":memory:")) as state:
        yield state


class TestOnRealSockets:
    @pytest.fixture
    def runner(self):
        with asyncio.Runner() as runner:
            yield runner

    @pytest.mark.parametrize("protocol", ["http/1.1", "h2"])
    async def test_the_bodies_of_inspected_requests_are_counted(self, sandbox_for, protocol):
        async with sandbox_for(443, protocol) as sandbox:
            await post(sandbox, b"x" * 100_000)
            await sandbox.listeners.close()
            assert [sum(column) for column in zip(*saved(sandbox.state), strict=True)] == [100_000, 100_000]

    async def test_a_gateway_that_lacks_the_call_has_no_counts(self, runner, tmp_path):
        server = grpc.aio.server()
        server.add_insecure_port(f"unix:{tmp_path}/socket")
        await server.start()
        try:
            async with wire.local_channel(tmp_path / "socket") as channel:
                assert await GatewayClient(channel).collect_traffic(0, up_to_now=True) == ([], 0)
        finally:
            await server.stop(None)


async def test_an_open_connections_bytes_are_saved_and_a_confirmation_spares_later_ones(state, clock):
    outcome = Outcome(Auditor(state, "box", Grant("team", NetworkPolicy())), "a.test", {})
    outcome.bytes.add(5, is_from_guest=True)
    await clock.advance(SAVE_SECONDS)
    ((number, _),) = state.next_traffic(0)
    outcome.bytes.add(7, is_from_guest=False)
    await clock.advance(SAVE_SECONDS)
    ((number, _),) = state.next_traffic(number)
    assert saved(state) == [(5, 7)]

    outcome.end()
    await clock.advance(SAVE_SECONDS)
    assert state.next_traffic(number) == []


async def test_each_hour_has_its_own_count_and_a_failed_save_loses_nothing(state, clock):
    counter = TrafficCounter(state, "box")
    await clock.advance(3599)
    counter.add(1, is_from_guest=True)
    await clock.advance(1)
    counter.add(20, is_from_guest=True)
    with mock.patch.object(state, "write_traffic", side_effect=StateError("full")):
        await clock.advance(SAVE_SECONDS)
    counter.add(300, is_from_guest=True)
    await clock.advance(SAVE_SECONDS)
    assert saved(state) == [(1, 0), (320, 0)]
