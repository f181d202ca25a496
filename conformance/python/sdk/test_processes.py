import pytest
from e2b import CommandExitException, NotFoundException, TimeoutException

from support.adapter import Output
from support.target import BRIEF_SECONDS, UNKNOWN_PID, wait_for

FOREVER = "exec sleep infinity"


def pids(sbx):
    return [process.pid for process in sbx.commands.list()]


def test_a_background_command_streams_and_then_ends(sdk, sbx, gate):
    output = Output(sdk, sbx.commands.run, f"echo $$; {gate.wait}; echo done >&2; exit 3", background=True)
    output.expect(f"{output.pid}\n")
    gate.open()
    with pytest.raises(CommandExitException) as caught:
        output.handle.wait()
    # The async handle also keeps the result.
    for result in (caught.value, output.handle) if sdk.is_async else (caught.value,):
        found = (result.stdout, result.stderr, result.exit_code, result.error)
        assert found == (f"{output.pid}\n", "done\n", 3, "exit status 3")


def test_the_list_shows_a_process_while_it_lives(sbx):
    handle = sbx.commands.run(FOREVER, background=True, cwd="/tmp", envs={"A": "1"})
    [listed] = [process for process in sbx.commands.list() if process.pid == handle.pid]
    assert (listed.cmd, listed.args, listed.cwd, listed.envs) == (
        "/bin/bash",
        ["-l", "-c", FOREVER],
        "/tmp",
        {"A": "1"},
    )
    assert sbx.commands.kill(handle.pid) is True
    with pytest.raises(CommandExitException):
        handle.wait()
    assert handle.pid not in pids(sbx)


def test_a_killed_process_reports_the_signal_and_is_reaped(sbx, sh):
    handle = sbx.commands.run(FOREVER, background=True)
    assert handle.kill() is True
    with pytest.raises(CommandExitException) as caught:
        handle.wait()
    assert (caught.value.exit_code, caught.value.error) == (-1, "signal: killed")
    assert sh(f"kill -0 {handle.pid} || echo gone") == "gone\n"
    assert handle.kill() is False


def test_an_unknown_pid_is_not_found(sbx):
    assert sbx.commands.kill(UNKNOWN_PID) is False
    with pytest.raises(NotFoundException):
        sbx.commands.connect(UNKNOWN_PID)


def test_a_process_outlives_its_reader_and_nothing_is_replayed(sdk, sbx, gate):
    first = Output(sdk, sbx.commands.run, f"echo before; {gate.wait}; echo after", background=True)
    first.expect("before\n")
    first.handle.disconnect()
    second = sbx.commands.connect(first.pid)
    gate.open()
    result = second.wait()
    assert (second.pid, result.stdout, result.exit_code) == (first.pid, "after\n", 0)


def test_several_readers_each_get_everything(sdk, sbx, gate):
    handle = sbx.commands.run(f"{gate.wait}; seq 3", background=True)
    readers = [
        handle,
        sbx.commands.connect(handle.pid),
        sdk.Sandbox.connect(sbx.sandbox_id).commands.connect(handle.pid),
    ]
    gate.open()
    assert [reader.wait().stdout for reader in readers] == ["1\n2\n3\n"] * 3


def test_connecting_just_after_the_exit_gives_the_result(sbx):
    handle = sbx.commands.run("echo missed; exit 7", background=True)
    with pytest.raises(CommandExitException):
        handle.wait()
    with pytest.raises(CommandExitException) as caught:
        sbx.commands.connect(handle.pid).wait()
    assert (caught.value.exit_code, caught.value.stdout) == (7, "")


def test_the_deadline_kills_the_command(sbx, sh):
    handle = sbx.commands.run(FOREVER, background=True, timeout=BRIEF_SECONDS)
    with pytest.raises(TimeoutException):
        handle.wait()
    wait_for(lambda: sh(f"kill -0 {handle.pid} || echo gone"), "the process to die")


def test_a_readers_deadline_spares_the_command(sbx):
    handle = sbx.commands.run(FOREVER, background=True, timeout=0)
    with pytest.raises(TimeoutException):
        sbx.commands.connect(handle.pid, timeout=BRIEF_SECONDS).wait()
    assert handle.pid in pids(sbx)
    assert handle.kill() is True
    handle.disconnect()
