import pytest
from e2b import SandboxNotFoundException, SandboxQuery, SandboxState, TimeoutException

from support.adapter import Output, Sdk
from support.copies import mark, marks
from support.target import LIFETIME_SECONDS, UNKNOWN_SANDBOX, WAIT_SECONDS, labelled, unique, wait_for


def test_a_paused_sandbox_is_out_of_reach_and_then_goes_on_where_it_stopped(sdk):
    group = {"group": unique()}
    with sdk.create(metadata=group, envs={"KEPT": "variable"}) as sbx:
        mark(sbx, "before")
        process = sbx.commands.run('word=held; read -r line; echo "$word $line"', background=True, stdin=True)
        process.disconnect()
        sbx.pause()

        assert sbx.is_running() is False
        for call in (sbx.commands.run, sbx.files.exists, sbx.files.read):
            with pytest.raises(TimeoutException, match="was not found"):
                call("true")
        with pytest.raises(SandboxNotFoundException):
            sbx.set_timeout(LIFETIME_SECONDS)
        # The server's 409 for a second pause is no error to the SDK.
        sbx.beta_pause()
        [row] = sdk.Sandbox.list(SandboxQuery(metadata=labelled(group), state=[SandboxState.PAUSED])).next_items()
        assert (row.sandbox_id, sbx.get_info().state) == (sbx.sandbox_id, SandboxState.PAUSED)

        again = sdk.Sandbox.connect(sbx.sandbox_id, timeout=LIFETIME_SECONDS)
        info = again.get_info()
        assert (info.state, info.metadata) == (SandboxState.RUNNING, labelled(group))
        assert marks(again) == ["before", "before"]
        assert sbx.commands.run("echo $KEPT").stdout == "variable\n"
        output = Output(sdk, again.commands.connect, process.pid)
        again.commands.send_stdin(process.pid, "after\n")
        output.expect("held after\n")


def test_a_sandbox_pauses_at_its_timeout_and_a_command_wakes_it():
    # One flavour, because the wait is the server's and no method is new.
    with Sdk(is_async=False).create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sbx:
        mark(sbx, "before")
        sbx.set_timeout(1)
        wait_for(lambda: sbx.get_info().state == SandboxState.PAUSED, "the sandbox to pause")
        paused = sbx.get_info()
        assert marks(sbx) == ["before", "before"]
        info = sbx.get_info()
        assert info.state == SandboxState.RUNNING
        assert (info.lifecycle["on_timeout"], info.lifecycle["auto_resume"]) == ("pause", True)
        assert -1 <= (info.end_at - paused.end_at).total_seconds() - max(300, LIFETIME_SECONDS) < WAIT_SECONDS


def test_an_unknown_sandbox_cannot_be_paused(sdk):
    for call in (sdk.Sandbox.pause, sdk.Sandbox.beta_pause):
        with pytest.raises(SandboxNotFoundException):
            call(UNKNOWN_SANDBOX)
