"""Reading a guest's history through its worker is no use of the sandbox, and hides no use that came before it."""

import asyncio
from unittest import mock

import pytest

from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.history import Recording
from hullbox.domain.errors import UnavailableError
from hullbox.tasks.background import BackgroundTasks
from hullbox.worker.sandboxes.activity import Activity
from hullbox.worker.sandboxes.history_reader import HistoryReader


@pytest.fixture
def runner(_virtual_time):
    """The other tests of this folder run in real time."""
    return _virtual_time[1]


class Guest:
    """Has the counters of a VM, which answering moves."""

    def __init__(self):
        self.cpu = self.sent = self.answers = 0
        self.activity = Activity(self)
        self.has_open_connection = mock.Mock(return_value=False)

    def cpu_seconds(self):
        return self.cpu

    def packets(self):
        return self.sent, 0

    async def answer(self):
        self.cpu, self.sent, self.answers = self.cpu + 1, self.sent + 5, self.answers + 1
        await asyncio.sleep(1)
        self.activity.sample()
        return Recording(samples=[], events=[])


@pytest.mark.parametrize(("cpu", "packets", "is_idle"), [(0, 0, True), (0, 1, False), (0.7, 0, False)])
async def test_only_what_the_guest_does_by_itself_counts(clock, cpu, packets, is_idle):
    guest, tasks = Guest(), BackgroundTasks()
    reader = HistoryReader(guest.activity, guest.answer)
    await clock.advance(1)
    guest.activity.sample()
    for round_number in (1, 2):
        guest.cpu, guest.sent = guest.cpu + cpu, guest.sent + packets
        await asyncio.gather(reader.read(tasks), reader.read(tasks))
        assert Recording.model_validate_json(await reader.read(tasks)).samples == []
        await clock.advance(6)
        guest.activity.sample()
        assert (guest.answers, guest.activity.idle_seconds > 0) == (round_number, is_idle)


async def test_a_guest_that_fails_is_not_asked_again_at_once(clock):
    ask_guest = mock.AsyncMock(side_effect=AgentError("It hung up"))
    reader = HistoryReader(Guest().activity, ask_guest)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="did not give"):
            await reader.read(BackgroundTasks())
    assert ask_guest.await_count == 1
