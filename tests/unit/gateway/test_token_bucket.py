"""A token bucket holds its user to its rate."""

import asyncio
from types import SimpleNamespace

import pytest

from hullbox.gateway import token_bucket


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(token_bucket, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(token_bucket, "asyncio", SimpleNamespace(sleep=sleep, Semaphore=asyncio.Semaphore))
    return clock


def test_spending_is_held_to_the_rate_after_the_burst(clock):
    bandwidth = token_bucket.TokenBucket(per_second=100, burst=50)
    for _ in range(35):
        asyncio.run(bandwidth.spend(30))
    assert clock.now == pytest.approx((35 * 30 - 50) / 100)


def test_a_long_rest_saves_up_no_more_than_the_burst(clock):
    lookups = token_bucket.TokenBucket(per_second=1, burst=3)
    clock.now += 1000
    assert [lookups.take() for _ in range(5)] == [True, True, True, False, False]


def test_tokens_come_back_at_the_rate(clock):
    lookups = token_bucket.TokenBucket(per_second=2, burst=3)
    for seconds, expected in ((0, 3), (1, 2), (100, 3)):
        clock.now += seconds
        assert sum(lookups.take() for _ in range(10)) == expected


async def test_a_sandbox_with_many_connections_does_not_crowd_out_one_with_a_single_connection(runner):
    busy, quiet = (token_bucket.TokenBucket(per_second=1000, burst=1000) for _ in range(2))
    crowd = [asyncio.create_task(busy.spend()) for _ in range(64)]
    for _ in range(10):
        await quiet.spend()
    assert 0 < sum(task.done() for task in crowd) < 32
    await asyncio.gather(*crowd)
