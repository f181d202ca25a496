from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxState

from support.adapter import Sdk
from support.copies import mark, marks
from support.target import BOOT_SECONDS, LIFETIME_SECONDS, UNKNOWN_SANDBOX, wait_for

HOUR = 3600


def test_a_retention_is_set_changed_and_cleared(sdk):
    with sdk.create(lifecycle={"on_timeout": "pause", "paused_retention": HOUR}) as sbx:
        info = sbx.get_info()
        assert (info.lifecycle["paused_retention"], info.paused_expires_at) == (HOUR, None)
        with pytest.raises(SandboxException, match=r"^400"):
            sbx.set_paused_retention(HOUR - 1)
        sbx.set_paused_retention(2 * HOUR)
        sbx.pause()
        info = sbx.get_info()
        assert round((info.paused_expires_at - info.end_at).total_seconds() / HOUR) == 2
        sbx.set_paused_retention(None)
        info = sbx.get_info()
        assert (info.lifecycle["paused_retention"], info.paused_expires_at) == (None, None)
    with pytest.raises(SandboxNotFoundException):
        sdk.Sandbox.set_paused_retention(UNKNOWN_SANDBOX, HOUR)


def test_a_filesystem_pause_says_whether_it_paused_and_no_command_ends_it(sdk):
    with sdk.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sbx:
        assert [sbx.pause(mode="filesystem"), sbx.pause(), sbx.beta_pause()] == [True, False, False]
        with pytest.raises(SandboxException):
            sbx.commands.run("true")
        assert sbx.get_info().state == SandboxState.PAUSED


def test_a_reboot_on_resume_and_a_filesystem_pause_at_the_timeout_keep_only_the_disk():
    # One flavour, and both at once, because a cold boot is slow.
    sdk = Sdk(is_async=False)

    def rebooted():
        with sdk.create() as sbx:
            mark(sbx, "before")
            # Dropping the memory afterwards also drops what had not been written out.
            sbx.commands.run("sync")
            assert sbx.pause(strict=True) is True
            return marks(sbx.connect(timeout=LIFETIME_SECONDS, on_resume="reboot", request_timeout=BOOT_SECONDS))

    def timed_out():
        with sdk.create(lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}}) as sbx:
            mark(sbx, "before")
            sbx.set_timeout(1)
            wait_for(lambda: sbx.get_info().state == SandboxState.PAUSED, "the sandbox to pause")
            return marks(sbx.connect(timeout=LIFETIME_SECONDS, request_timeout=BOOT_SECONDS))

    with ThreadPoolExecutor() as pool:
        outcomes = [pool.submit(rebooted), pool.submit(timed_out)]
    assert [outcome.result() for outcome in outcomes] == [["before", ""]] * 2
