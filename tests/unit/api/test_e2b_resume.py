"""E2B's resume can change what happens at a sandbox's timeout."""

from hullbox.domain.errors import VmError
from hullbox.domain.sandboxes.lifecycle import OnTimeout


async def create(admin, **options):
    created = await admin.expect(201, "POST /sandboxes", json={"templateID": "base", "timeout": 60} | options)
    return f"/sandboxes/{created['sandboxID']}"


async def test_auto_pause_is_replaced_and_the_other_options_stay(admin, clock):
    disk_only = await create(admin, autoPause=True, autoPauseMemory=False)
    resuming = await create(admin, autoResume={"enabled": True})
    for path in (disk_only, resuming):
        for action, auto_pause, expected in (
            ("resume", False, "kill"),
            ("connect", True, "kill"),
            ("resume", True, "pause"),
            ("resume", None, "pause"),
        ):
            await admin.expect(204, f"POST {path}/pause")
            await admin.expect(201, f"POST {path}/{action}", json={"timeout": 60, "autoPause": auto_pause})
            details = await admin.expect(200, f"GET {path}")
            assert details["lifecycle"] == {"onTimeout": expected, "autoResume": path == resuming}
            assert "pauseMode" not in details
    await admin.expect(409, f"POST {resuming}/resume", json={"autoPause": False})

    await clock.advance(61)
    modes = [(await admin.expect(200, f"GET {path}"))["pauseMode"] for path in (disk_only, resuming)]
    assert modes == ["filesystem", "full"]


async def test_a_resume_that_fails_leaves_auto_pause_as_it_was(admin, worker):
    path = await create(admin, autoPause=True)
    await admin.expect(204, f"POST {path}/pause")
    worker.fail("Wake", VmError("The VM did not start"))
    await admin.expect(500, f"POST {path}/resume", json={"autoPause": False})
    details = await admin.expect(200, f"GET {path}")
    assert (details["state"], details["lifecycle"]["onTimeout"]) == ("paused", "pause")


async def test_no_crash_leaves_a_resumed_sandbox_to_be_killed_at_its_timeout(installation):
    sandbox = await installation.create(lifetime_seconds=60)
    await installation.suspend(sandbox)
    # The steps are the intent's commit, the worker's wake, and the result's commit.
    with installation.crashing_before_step(3) as steps:
        await installation.connect(sandbox, 60, suspend_at_timeout=True)
    assert steps[:2] == ["commit", "Wake"]
    await installation.crash_engine()
    await installation.start_engine()
    resumed = await installation.get(sandbox)
    assert (resumed.state, resumed.policy.on_timeout) == ("running", OnTimeout.SUSPEND)
