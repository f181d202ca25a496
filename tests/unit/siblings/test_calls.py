"""A function runs in the sibling that it should, over the real sockets."""

import asyncio
import random
from contextlib import AsyncExitStack, asynccontextmanager
from unittest import mock

import pytest

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.siblings import calls
from tests.harness.asynchronous import entered
from tests.harness.siblings import connected_siblings


@pytest.fixture
def three(clock, runner):
    with entered(runner, connected_siblings(3)) as siblings:
        yield siblings


def returning(value):
    async def function():
        return value

    return function


def locks_of(siblings):
    """Each sibling has a lock of its own, of which only the first's may be used."""
    return [one.hold_in_first("lock", lambda lock=asyncio.Lock(): lock) for one in siblings]  # noqa: B008


async def test_a_call_runs_in_the_first_or_in_all(three):
    in_first = [one.call_first("first", returning(number)) for number, one in enumerate(three)]
    in_all = [one.call_all("all", returning(number)) for number, one in enumerate(three)]
    assert [await call() for call in in_first] == [0, 0, 0]
    assert [await call() for call in in_all] == [[0, 1, 2], [1, 0, 2], [2, 0, 1]]


async def test_an_expected_error_reaches_the_caller_and_a_bug_is_logged(three, caplog):
    async def fail(is_bug):
        raise KeyError("bug") if is_bug else SandboxNotFoundError("abc")

    _, call, _ = (one.call_first("fail", fail) for one in three)
    with pytest.raises(SandboxNotFoundError) as raised:
        await call(False)
    assert (str(raised.value), caplog.messages) == (str(SandboxNotFoundError("abc")), [])
    with pytest.raises(RuntimeError, match="KeyError"):
        await call(is_bug=True)
    assert caplog.messages == ["Cannot fail for another front-end process"]


async def test_messages_of_any_size_arrive_whole_and_in_order_though_the_socket_fills(three, clock):
    received = []
    _, *tellers = (one.tell_first("note", lambda *message: received.append(message)) for one in three)
    dice = random.Random(1)
    sent = [(dice.randrange(2), dice.randbytes(dice.choice([0, 10, 32_700, 32_768, 500_000]))) for _ in range(200)]
    for sender, content in sent:
        tellers[sender](sender, content)
    await clock.settle()
    assert sorted(received, key=lambda message: message[0]) == sorted(sent, key=lambda message: message[0])


async def test_a_lock_has_one_holder_and_is_free_in_the_end_whenever_its_users_are_cancelled(three, clock):
    locks = locks_of(three)
    dice = random.Random(2)
    holders = []
    holder_counts = []

    async def use(lock, seconds):
        async with lock():
            holders.append(lock)
            holder_counts.append(len(holders))
            try:
                await asyncio.sleep(seconds)
            finally:
                holders.pop()

    users = []
    for _ in range(400):
        users.append(asyncio.create_task(use(dice.choice(locks), dice.choice([0, 0, 1]))))
        for _ in range(dice.randrange(6)):
            await asyncio.sleep(0)
        if dice.random() < 0.5:
            dice.choice(users[-5:]).cancel()
        if dice.random() < 0.2:
            await clock.advance(2)
    await clock.advance(400)
    assert all(user.done() for user in users)
    assert len(holder_counts) > 200
    assert set(holder_counts) == {1}


async def test_a_block_runs_only_while_every_sibling_is_inside_the_context(three, clock):
    inside = set()

    def context_of(number):
        @asynccontextmanager
        async def context():
            await asyncio.sleep(number)
            inside.add(number)
            try:
                yield
            finally:
                inside.remove(number)

        return context

    _, hold, _ = (one.hold_in_all("enter", context_of(number)) for number, one in enumerate(three))
    async with hold():
        assert inside == {0, 1, 2}
    await clock.settle()
    assert inside == set()


async def test_a_sibling_that_has_not_started_or_that_leaves_is_not_waited_for(three, clock):
    call = three[0].call_all("ask", returning(0))
    three[1].call_all("ask", asyncio.Event().wait)
    asking = asyncio.ensure_future(call())
    await clock.settle()
    assert not asking.done()
    await three[1].close()
    assert await asking == await call() == [0]


async def test_a_sibling_that_does_not_answer_is_an_error_in_the_end(three, clock):
    call = three[0].call_all("ask", returning(0))
    three[1].call_all("ask", asyncio.Event().wait)
    deadline = clock.after(calls.ANSWER_SECONDS)
    with pytest.raises(UnavailableError, match="not answering"):
        await call()
    assert abs((clock.now - deadline).total_seconds()) < 1


async def test_the_first_starts_first_and_stops_last_and_frees_what_the_others_held(three, clock):
    locks = locks_of(three)
    starting = asyncio.ensure_future(three[1].wait_for_first())
    await clock.settle()
    assert not starting.done()
    three[0].let_others_start()
    await starting
    stopping = asyncio.ensure_future(three[0].wait_until_last())
    async with AsyncExitStack() as undo:
        await undo.enter_async_context(locks[1]())
        await three[1].close()
        async with locks[2]():
            assert not stopping.done()
    await three[2].close()
    await stopping


async def test_a_call_to_a_first_sibling_that_has_stopped_is_an_error(three):
    call = [one.call_first("answer", returning(1)) for one in three]
    await three[0].close()
    with pytest.raises(UnavailableError, match="starting or stopping"):
        await call[1]()


async def test_the_others_give_no_reason_of_their_own_if_the_first_fails_to_start(three, clock):
    starting = asyncio.ensure_future(three[1].wait_for_first())
    await three[0].close()
    await clock.settle()
    assert not starting.done()
    starting.cancel()


async def test_a_first_sibling_that_stops_by_itself_has_the_others_stop(clock):
    begin_stopping = mock.Mock()
    async with connected_siblings(3, begin_stopping) as (first, *others):
        first.let_others_start()
        stopping = asyncio.ensure_future(first.wait_until_last())
        await clock.settle()
        assert begin_stopping.call_count == 2
        for other in others:
            await other.close()
        await stopping
