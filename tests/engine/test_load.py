"""Neighbours that take all they can, and ten minutes of mixed work."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from e2b import Sandbox

from tests.harness.leftovers import assert_settles
from tests.harness.waiting import wait_until
from tests.harness.work import sh

ROLES = ("front", "worker", "gateway")


def test_a_sandbox_is_served_while_its_neighbours_spin_and_flood(server):
    spinning, flooding, seen = server.create(), server.create(), []
    sh(spinning, "for _ in $(seq 16); do (while :; do :; done) >/dev/null 2>&1 & done")
    flood = flooding.commands.run("yes", background=True, timeout=0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(flood.wait, on_stdout=lambda text: seen.append(len(text)))
        try:
            wait_until(lambda: seen, "the flood has begun")
            third = server.create()
            third.files.write("word", "served")
            assert (sh(third, "cat word"), len(server.sandbox_ids()) >= 3) == ("served", True)
            before = len(seen)
            wait_until(lambda: len(seen) > before, "the flood still runs")
        finally:
            flooding.kill()


def mixed_work(server, seed, seconds):
    chance, end, rounds = random.Random(seed), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        sandbox, data = server.create(), chance.randbytes(chance.randrange(1 << 20))
        sandbox.files.write("data", data)
        assert sh(sandbox, "seq 20000 | tail -n 1; getent hosts a.test || true") == "20000"
        if (choice := chance.randrange(4)) == 0:
            server.native(sandbox.sandbox_id, "suspend")
            sandbox = Sandbox.connect(sandbox.sandbox_id)
        elif choice == 1:
            (fork,) = server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/fork", json={}).json()
            assert Sandbox.kill(fork["sandbox"]["sandboxID"])
        assert sandbox.files.read("data", format="bytes") == data
        sandbox.kill()
        rounds += 1
    return rounds


@pytest.mark.manual
@pytest.mark.timeout(1800)
def test_a_soak_ends_with_flat_memory_and_descriptors(own_server):
    def measured_after(seconds, seed):
        with ThreadPoolExecutor(2) as pool:
            rounds = sum(pool.map(lambda n: mixed_work(own_server, seed + n, seconds), range(2)))
        wait_until(lambda: own_server.request("GET", "/v1/pools").json()["pools"][0]["ready"] == 2, "the pool is full")
        processes = [psutil.Process(own_server.child(role).pid) for role in ROLES]
        mib = [(one.memory_info().rss - one.memory_info().shared) >> 20 for one in processes]
        descriptors = [len(os.listdir(f"/proc/{one.pid}/fd")) for one in processes]
        print(f"After {rounds} more sandboxes, {ROLES} have {mib} MiB and {descriptors} descriptors")
        return sum(mib), sum(descriptors)

    with own_server.start(pool_size=2, pool_max_size=2).as_default():
        (first_mib, first_count), *_, (last_mib, last_count) = [measured_after(120, 2 * n) for n in range(5)]
    assert (last_mib - first_mib <= 16, last_count - first_count <= 8) == (True, True)
    assert "Traceback" not in own_server.log
    own_server.stop()
    assert_settles(own_server.start())
