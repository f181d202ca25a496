import pytest
from e2b import NotFoundException, SandboxException

from support.adapter import Output
from support.target import UNKNOWN_PID


def test_input_reaches_the_process_in_order(sdk, sbx):
    output = Output(
        sdk, sbx.commands.run, 'read -r a; echo "<$a>"; read -r b; echo "<$b>"', background=True, stdin=True
    )
    for piece in ("hé", "", "llo\n"):
        sbx.commands.send_stdin(output.pid, piece)
    output.expect("<héllo>\n")
    sbx.commands.send_stdin(output.pid, "😀\n")
    assert output.handle.wait().stdout == "<héllo>\n<😀>\n"


def test_input_larger_than_a_pipe_arrives(sbx):
    handle = sbx.commands.run("head -n 1 | wc -c", background=True, stdin=True)
    sbx.commands.send_stdin(handle.pid, "x" * 499_999 + "\n")
    assert handle.wait().stdout == "500000\n"


def test_without_stdin_a_command_reads_nothing(sbx):
    assert sbx.commands.run("wc -c").stdout == "0\n"


def test_input_for_a_command_without_stdin_is_refused(sbx, gate):
    handle = sbx.commands.run(gate.wait, background=True)
    with pytest.raises(SandboxException, match=r"(?i)internal") as caught:
        sbx.commands.send_stdin(handle.pid, "x")
    assert caught.type is SandboxException
    gate.open()
    assert handle.wait().exit_code == 0


def test_input_for_an_unknown_pid_is_not_found(sbx):
    with pytest.raises(NotFoundException):
        sbx.commands.send_stdin(UNKNOWN_PID, "x")
