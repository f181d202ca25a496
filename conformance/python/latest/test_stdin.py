import pytest
from e2b import NotFoundException

from support.streaming import stream_input
from support.target import UNKNOWN_PID


def test_a_handle_sends_bytes_and_closes(sbx):
    handle = sbx.commands.run("od -An -tx1", background=True, stdin=True)
    handle.send_stdin(b"\x00\xff")
    handle.close_stdin()
    assert handle.wait().stdout == " 00 ff\n"


def test_streamed_input_arrives_in_order_and_leaves_stdin_open(sdk, sbx):
    handle = sbx.commands.run("cat", background=True, stdin=True)
    lines = [f"{n} é\n" for n in range(50)]
    stream_input(sdk, sbx.commands, handle.pid, lines)
    sbx.commands.send_stdin(handle.pid, "last")
    sbx.commands.close_stdin(handle.pid)
    assert handle.wait().stdout == "".join(lines) + "last"


def test_an_unknown_pid_is_not_found(sdk, sbx):
    with pytest.raises(NotFoundException):
        sbx.commands.close_stdin(UNKNOWN_PID)
    with pytest.raises(NotFoundException):
        stream_input(sdk, sbx.commands, UNKNOWN_PID, ["x"])
