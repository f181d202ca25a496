import pytest
from e2b import CommandExitException, PtySize

from support.adapter import Output
from support.streaming import stream_input


def test_keys_can_be_streamed(sdk, sbx):
    terminal = Output(sdk, sbx.pty.create, PtySize(rows=24, cols=80), terminal=True)
    stream_input(sdk, sbx.pty, terminal.pid, [b"exit ", b"$((6 * 7))", b"\n"])
    with pytest.raises(CommandExitException) as caught:
        terminal.handle.wait()
    assert caught.value.exit_code == 42
