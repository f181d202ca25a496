"""A guest that hangs or halts is recovered as after a crash. One that is busy, or that the host holds up, is not."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from hullbox.domain.sandboxes.lifecycle import State
from hullbox.worker.sandboxes import liveness, queries
from hullbox.worker.sandboxes.operations.pause import pause_sandbox
from tests.unit.worker.fake_host import SANDBOX, eventually

HUNG = "it hung, and answered nothing for 1 s"


@pytest.fixture(autouse=True)
def _three_probes_are_the_timeout(host, monkeypatch):
    monkeypatch.setattr(liveness, "math", SimpleNamespace(ceil=lambda _: 3))


async def start_silent_guest(host, **options):
    manager = await host.start_worker(**{"hang_timeout_seconds": 1} | options)
    await host.start()
    host.silence_agent()
    return manager


async def after_many_probes(host, manager):
    """Return the sandbox's status once its guest has been looked at far more often than a hang takes."""
    calls = host.counters.packets.call_count
    await eventually(lambda: host.counters.packets.call_count > calls + 30 or SANDBOX not in manager.running)
    return await manager.inspect(SANDBOX)


async def test_a_guest_that_does_not_answer_a_request_is_ended_and_keeps_its_disk(host):
    manager = await start_silent_guest(host)
    queries.new_tcp_socket(manager, SANDBOX)
    status = await after_many_probes(host, manager)
    assert (status.state, status.has_memory, status.loss) == (State.SUSPENDED, False, HUNG)


async def test_a_guest_that_falls_silent_in_the_middle_of_a_stream_is_ended(host):
    manager = await start_silent_guest(host)
    queries.new_tcp_socket(manager, SANDBOX)
    host.counters.packets.return_value = (5, 5)
    host.counters.has_open_connection.return_value = True
    assert (await after_many_probes(host, manager)).loss == HUNG


async def test_a_guest_that_has_answered_is_not_probed(host):
    manager = await start_silent_guest(host)
    host.agent.hello.reset_mock()
    queries.new_tcp_socket(manager, SANDBOX)
    host.counters.packets.return_value = (5, 5)
    await eventually(lambda: host.counters.has_open_connection.called)
    await asyncio.sleep(0.2)
    assert (host.agent.hello.called, (await manager.inspect(SANDBOX)).state) == (False, State.RUNNING)


@pytest.mark.parametrize("excuse", ["its kernel answers", "the host's disk is slow", "it is paused", "no lease"])
async def test_a_guest_whose_agent_is_silent_for_a_reason_is_left_alone(host, excuse):
    lease = SimpleNamespace(is_held=excuse != "no lease")
    manager = await start_silent_guest(host, lease=lease)
    host.counters.has_open_connection.return_value = True
    host.counters.waits_for_host.return_value = excuse == "the host's disk is slow"
    if excuse == "its kernel answers":
        replies = itertools.count()

        def reset_the_connection():
            host.counters.packets.return_value = (next(replies) + 1, 0)
            raise liveness.AgentError

        host.agent.hello.side_effect = reset_the_connection
    queries.new_tcp_socket(manager, SANDBOX)
    if excuse == "it is paused":
        await pause_sandbox(manager, SANDBOX)
    assert (await after_many_probes(host, manager)).has_memory


async def test_a_guest_that_answers_once_more_after_its_panic_is_still_reported_as_panicked(host, monkeypatch):
    monkeypatch.setattr(liveness, "_LONGEST_SHUTDOWN_SECONDS", 600)
    manager = await host.start_worker()
    await host.start()
    host.agent.hello.reset_mock()
    host.print_on_console(SANDBOX, "Kernel panic - not syncing: sysrq triggered crash\n")
    await eventually(lambda: host.agent.hello.call_count > 1)
    host.kill_vmm(host.resources_of(SANDBOX))
    await eventually(lambda: SANDBOX not in manager.running)
    assert (await manager.inspect(SANDBOX)).loss == "its kernel panicked"
