"""Checks claims of real warm VMs. `tests/unit/engine` has the rules for the sizes of pools."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException, Volume

from tests.harness.leftovers import assert_settles, warm_vm_ids
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def pools(server):
    return {
        pool["template_id"]: (pool["ready"], pool["target"])
        for pool in server.request("GET", "/v1/pools").json()["pools"]
    }


def full(server):
    wait_until(lambda: all(ready == target for ready, target in pools(server).values()), "the pools are full")
    return server


def from_pool(server, **fields):
    waiting = warm_vm_ids(full(server))
    sandbox = server.create(**fields)
    assert sandbox.sandbox_id in waiting
    return sandbox


def answers(name):
    """A command that meets the death of its VM fails, and the next one boots the sandbox."""
    with suppress(SandboxException):
        return sh(Sandbox.connect(name), "echo $E2B_SANDBOX_ID") == name
    return False


@in_the_lab_by_hand
def test_a_pooled_sandbox_is_itself_from_its_first_command(own_server, where):
    with own_server.start(pool_size=2).as_default():
        Volume.create("data").write_file("/word", "mounted")
        one = from_pool(own_server, envVars={"OWN": "one"})
        before = time.time()
        clock, *first = sh(one, "echo $EPOCHREALTIME $OWN $E2B_SANDBOX_ID $HOSTNAME $SRANDOM$SRANDOM").split()
        assert before - 1 < float(clock) < time.time() + 1
        assert first[:3] == ["one", one.sandbox_id, one.sandbox_id]
        two = from_pool(own_server, volumeMounts=[{"name": "data", "path": "/v"}])
        word, drawn = sh(two, "echo $(</v/word)$OWN $SRANDOM$SRANDOM").split()
        assert (word, drawn != first[3]) == ("mounted", True)
        logged = own_server.request("GET", f"/v2/sandboxes/{one.sandbox_id}/logs").json()["logs"]
        assert [entry["message"] for entry in logged] == ["Sandbox created", "Process started", "Process ended"]
        assert sorted(own_server.sandbox_ids()) == sorted([one.sandbox_id, two.sandbox_id])
        own_server.kill_sandboxes()
    assert own_server.cli("templates", "pool", "base", 1).stdout.startswith("The pool keeps 1")
    own_server.stop()
    assert pools(full(own_server.start(pool_size=2))) == {"base": (1, 1)}
    assert own_server.api("PUT /pools/base", min_size=None)["target"] == 2
    full(own_server).stop()
    assert not own_server.layout.storage.is_mount()


def test_a_claim_outlasts_a_crash_and_warm_vms_do_not(own_server):
    with own_server.start(pool_size=1).as_default():
        (name,) = warm_vm_ids(full(own_server))
        own_server.vmm(name).suspend()  # So that the create cannot have waited for the guest.
        assert (
            own_server.request("POST", "/v2/sandboxes", json={"templateID": "base", "envVars": {"OWN": "kept"}}).json()[
                "sandboxID"
            ]
            == name
        )
        (left,) = wait_until(lambda: warm_vm_ids(full(own_server)) - {name}, "the pool is refilled")
        own_server.stop(signal.SIGKILL)
        own_server.vmm(name).resume()
        own_server.start(pool_size=1)
        assert sh(Sandbox.connect(name), "echo $OWN") == "kept"
        (dying,) = warm_vm_ids(full(own_server)) - {left}
        own_server.vmm(dying).kill()
        wait_until(lambda: warm_vm_ids(own_server) - {dying, left}, "the dead one is replaced")
        assert sh(from_pool(own_server), "echo fine") == "fine"
        own_server.stop()
        assert_settles(own_server.start(pool_size=0))


@pytest.mark.manual
def test_a_burst_of_fifty_is_served_or_told_to_retry_and_then_costs_no_polling(own_server):
    def create(_):
        return own_server.request("POST", "/sandboxes", json={"templateID": "base", "timeout": 1200})

    with ThreadPoolExecutor(50) as crowd:
        replies = list(crowd.map(create, [full(own_server.start(pool_size=2, max_sandboxes=20))] * 50))
    assert (
        sorted((reply.status_code, "retry-after" in reply.headers) for reply in replies)
        == [(201, False)] * 20 + [(429, True)] * 30
    )
    names = set(own_server.sandbox_ids())
    assert len(names) == 20

    def heard_and_woken():
        counters = [Path(f"/proc/{own_server.vmm(name).pid}/net/dev").read_text() for name in names]
        return counters, sum(
            own_server.child(role).num_ctx_switches().voluntary for role in ("front", "worker", "gateway")
        )

    def is_left_alone():
        """For longer than any of the guest's own periods: no packet, and fewer wake-ups than sandboxes."""
        counters, wake_ups = heard_and_woken()
        time.sleep(6)
        later_counters, later_wake_ups = heard_and_woken()
        return later_counters == counters and later_wake_ups - wake_ups < len(names)

    wait_until(is_left_alone, "the idle sandboxes cost no polling", 60)


def test_creates_drains_and_dying_warm_vms_in_any_order_leave_only_working_sandboxes(own_server):
    def create():
        reply = own_server.request("POST", "/sandboxes", json={"templateID": "base", "timeout": 1200})
        assert reply.status_code in (201, 429, 503), reply.text
        return reply.json().get("sandboxID")

    with own_server.start(pool_size=2, pool_max_size=2, max_sandboxes=3).as_default(), ThreadPoolExecutor(4) as crowd:
        for with_drain in (False, True):
            doomed = own_server.vmm(min(warm_vm_ids(full(own_server))))
            made = [crowd.submit(create) for _ in range(3)]
            if with_drain:
                assert own_server.request("POST", "/v1/drain", json={}).status_code == 200
            else:
                doomed.kill()
            names = set(filter(None, (one.result() for one in made)))
            assert (names, with_drain or len(names) > 1) == (set(own_server.sandbox_ids()), True)
            for name in names:
                wait_until(lambda name=name: answers(name), "it runs a command", 60)
            own_server.kill_sandboxes()
        own_server.stop()
        assert_settles(own_server.start(pool_size=0))
