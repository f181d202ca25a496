"""Creating sandboxes: what they get, what is refused, idempotency keys, and finding them afterwards."""

import asyncio
import hashlib

import pytest

from hullbox.domain.errors import (
    ConflictError,
    InvalidError,
    KeyReusedError,
    NoRoomForVmError,
    NotFoundError,
    UnavailableError,
    VmError,
)
from hullbox.domain.sandboxes.lifecycle import OnTimeout, State
from hullbox.domain.sandboxes.sandbox import Idempotency
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM, sandbox_request
from tests.harness.in_memory.worker import DISK_MIB

KEY = Idempotency.of("key", {"template": "base"})


async def test_a_sandbox_gets_its_own_identity_with_or_without_a_warm_vm(installation, clock, worker):
    for from_pool in (True, False):
        asked_at = clock.now
        warm_ids = worker.warm_ids
        sandbox = await installation.create(env={"A": "1"}, metadata={"b": "2"}, from_pool=from_pool)

        assert (sandbox.id in warm_ids) == from_pool
        assert await installation.get(sandbox) == sandbox
        assert (sandbox.state, sandbox.created_at, sandbox.timeout_at) == ("running", asked_at, None)
        assert (sandbox.template_id, sandbox.disk_mib, sandbox.metadata) == ("base", DISK_MIB, {"b": "2"})

        vm = worker.sandbox_vms[sandbox.id]
        assert (vm.machine.disk, vm.machine.vcpus, vm.machine.memory_mib, vm.was_booted) == ("base", 2, 512, False)
        assert (vm.identity.host_name, vm.identity.user) == (sandbox.id, "user")
        assert dict(vm.identity.env) == {"A": "1", "SANDBOX_ID": sandbox.id}
        assert vm.identity.token_sha256 == hashlib.sha256(sandbox.access_token.encode()).hexdigest()

        (created,) = await installation.log(sandbox)
        assert (created.fields["template"], created.fields.get("pool")) == ("base", "hit" if from_pool else None)


async def test_a_bad_request_is_refused_before_any_vm_is_used(installation, worker):
    worker.log.clear()
    for fields, cause in (
        ({"lifetime_seconds": 0}, "from 1 to 604800 seconds"),
        ({"lifetime_seconds": 604801}, "from 1 to 604800 seconds"),
        ({"retention_seconds": 3599}, "retention must be from 3600"),
        ({"idle_seconds": -1}, "idle period"),
        ({"on_timeout": OnTimeout.SUSPEND_DISK, "wake_on_traffic": True}, "cannot also resume on traffic"),
        ({"metadata": {str(number): "" for number in range(1001)}}, "1000 entries"),
        ({"metadata": {"a": "\0"}}, "NUL"),
        ({"env": {"A=B": ""}}, "has no '='"),
        ({"env": {"A": "x" * 128 * 1024}}, "over Linux's limit"),
        ({"env": {"A": "\ud800"}}, "not valid Unicode"),
        ({"vcpus": 33}, "from 1 to 32 CPUs"),
        ({"memory_mib": 126}, "from 128 to 1048576 MiB"),
        ({"memory": False}, "made from a snapshot"),
        ({"mounts": (("/data", "missing"),)}, "'missing' was not found"),
    ):
        with pytest.raises(InvalidError, match=cause):
            await installation.create(**fields)
    for template in ("missing", "base:v2", "../base"):
        with pytest.raises(NotFoundError, match="was not found"):
            await installation.create(template)
    assert worker.log == []
    assert installation.query("SELECT id FROM sandboxes") == []


async def test_a_failed_create_leaves_nothing_behind(installation, worker):
    for after_effect in (False, True):
        worker.fail("Start", VmError("The VM did not restore"), after_effect=after_effect)
        with pytest.raises(VmError, match=r"^The VM did not restore$"):
            await installation.create(from_pool=False)
        assert worker.sandbox_vms == {}
        assert installation.query("SELECT id FROM sandboxes") == []
    assert await installation.engine.events.last_number(TEAM) == 0


@pytest.mark.settings(max_sandboxes=3)
async def test_a_burst_is_served_up_to_the_workers_limit_and_the_rest_is_told_why(installation, worker):
    creates = [installation.engine.sandboxes.create(TEAM, sandbox_request()) for _ in range(8)]
    results = await asyncio.gather(*creates, return_exceptions=True)

    refusals = [result for result in results if isinstance(result, Exception)]
    assert [(type(error), "limit of 3 sandboxes" in str(error)) for error in refusals] == [(NoRoomForVmError, True)] * 5
    assert {sandbox.id for sandbox in await installation.sandboxes()} == worker.vms.keys()
    assert len(worker.vms) == 3


async def test_a_sandbox_is_not_listed_and_its_timeout_does_not_run_until_it_has_started(installation, clock, worker):
    fault = worker.hang("Start")
    request = sandbox_request(lifetime_seconds=10, from_pool=False)
    creating = asyncio.create_task(installation.engine.sandboxes.create(TEAM, request))
    await clock.advance(30)
    assert await installation.sandboxes() == []

    fault.release()
    sandbox = await creating
    assert (sandbox.created_at, sandbox.timeout_at) == (clock.now, clock.after(10))
    assert await installation.sandboxes() == [sandbox]


async def test_a_built_in_template_can_be_used_once_the_worker_has_built_its_disk(installation, worker):
    with pytest.raises(UnavailableError, match="is being built"):
        await installation.create("code-interpreter-v1")
    worker.built_disks.append("code-interpreter-v1")
    sandbox = await installation.create("code-interpreter-v1")
    assert worker.vms[sandbox.id].machine.memory_mib == 2048


async def test_creates_with_one_idempotency_key_make_one_sandbox(installation, worker):
    creates = [installation.engine.sandboxes.create(TEAM, sandbox_request(idempotency=KEY)) for _ in range(3)]
    first, *repeats = await asyncio.gather(*creates)
    assert repeats == [first, first]
    assert list(worker.sandbox_vms) == [first.id]

    await installation.suspend(first)
    await installation.restart_engine()
    repeat = await installation.create(idempotency=KEY)
    assert (repeat.id, repeat.state) == (first.id, "suspended")
    assert (await installation.create(team_id=OTHER_TEAM, idempotency=KEY)).id != first.id


async def test_an_idempotency_key_is_refused_for_another_request_and_after_its_sandbox_has_ended(installation):
    sandbox = await installation.create(idempotency=KEY)
    with pytest.raises(KeyReusedError):
        await installation.create(idempotency=Idempotency.of("key", {"template": "another"}))
    await installation.kill(sandbox)
    with pytest.raises(ConflictError, match=f"{sandbox.id}.*has ended"):
        await installation.create(idempotency=KEY)


async def test_an_idempotency_key_can_be_used_again_after_its_create_has_failed(installation, worker):
    # The worker's crash also keeps the engine from undoing the create at once.
    worker.crash_at("Start", after_effect=True)
    with pytest.raises(UnavailableError):
        await installation.create(idempotency=KEY, from_pool=False)
    (abandoned_id,) = worker.sandbox_vms
    worker.start()

    sandbox = await installation.create(idempotency=KEY, from_pool=False)
    assert sandbox.id != abandoned_id
    assert list(worker.sandbox_vms) == [sandbox.id]


async def test_sandboxes_are_found_by_their_properties_and_in_pages(installation):
    async def find(**conditions):
        return [sandbox.id for sandbox in await installation.sandboxes(**conditions)]

    drained = await installation.create(metadata={"job": "a", "user": "x"})
    await installation.drain()
    paused = await installation.create(metadata={"job": "a"})
    await installation.pause(paused)
    running = await installation.create(metadata={"job": "b"})
    await installation.kill(await installation.create(metadata={"job": "a"}))

    assert await find() == [running.id, paused.id, drained.id]
    assert await find(metadata={"job": "a"}) == [paused.id, drained.id]
    assert await find(metadata={"job": "a", "user": "x"}) == [drained.id]
    assert await find(owner_paused=True) == [paused.id]
    assert await find(owner_paused=False) == [running.id, drained.id]
    assert await find(state=State.SUSPENDED) == [drained.id]
    assert await find(started_since=paused.started_at) == [running.id, paused.id]
    assert await find(template="base", limit=1) == [running.id]
    assert await find(template="missing") == []
    assert await find(after=(paused.started_at, paused.id)) == [drained.id]
    assert await find(after=(paused.started_at, paused.id), ascending=True) == [running.id]
