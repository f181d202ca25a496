"""Two replicas share a team's events, its webhooks and the queue of deliveries."""

import json
import signal
from pathlib import Path

import pytest

from tests.harness.receiver import signature
from tests.harness.sealed import web
from tests.harness.waiting import wait_until

SECRET = "a-long-random-secret"
TYPES = ["sandbox.lifecycle.created", "sandbox.lifecycle.updated"]


@pytest.mark.manual
def test_each_event_is_sent_once_and_a_dead_replicas_attempt_is_made_by_the_other(cluster):
    one, other = map(cluster.through, cluster.replicas)
    world = cluster.world
    fields = {"name": "billing", "url": "https://a.test/hook", "events": TYPES, "signatureSecret": SECRET}
    path = "/events/webhooks/" + one.request("POST", "/events/webhooks", json=fields).json()["id"]
    try:
        other.api("POST /credentials/rotate-key")
        sandbox_id = other.create().sandbox_id
        wait_until(lambda: one.request("GET", f"{path}/stats").json()["total"], "the create has been delivered")

        def stall_once(request):
            del world.pages["/hook"]
            world.released.wait()
            return web.Reply()

        world.pages["/hook"] = stall_once
        one.request("POST", f"/sandboxes/{sandbox_id}/timeout", json={"timeout": 600})
        wait_until(lambda: len(world.requests) == 2, "the update is being delivered")
        (sender,) = filter(is_sending, cluster.replicas)
        survivor = cluster.through(cluster.other_than(sender))
        sender.stop(signal.SIGKILL)
        wait_until(lambda: survivor.request("GET", f"{path}/stats").json()["total"] >= 2, "the other delivers it")

        created, updated = survivor.request("GET", f"/events/sandboxes/{sandbox_id}?orderAsc=true").json()
        assert [json.loads(request.body)["id"] for request in world.requests] == [created["id"], *[updated["id"]] * 2]
        assert all(request["e2b-signature"] == [signature(SECRET, request.body)] for request in world.requests)
        peak = f"/teams/{created['sandboxTeamId']}/metrics/max?metric=concurrent_sandboxes"
        assert survivor.request("GET", peak).json()["value"] >= 1
        # The next test needs a cluster that has settled.
        wait_until(lambda: len(cluster.sql("SELECT id FROM replicas")) == 1, "the dead replica is given up")
        wait_until(lambda: cluster.sql("SELECT key FROM holds WHERE key = 'pools'"), "the other keeps the pools")
    finally:
        world.released.set()
        cluster.request("DELETE", path)


def is_sending(pod):
    """Say whether the pod's network namespace has an established connection to port 443."""
    rows = map(str.split, Path(f"/proc/{pod.process.pid}/net/tcp").read_text().splitlines()[1:])
    return any(row[2].endswith(":01BB") and row[3] == "01" for row in rows)
