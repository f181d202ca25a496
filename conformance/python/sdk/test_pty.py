import pytest
from e2b import AuthenticationException, CommandExitException, NotFoundException, PtySize

from support.adapter import Output
from support.target import UNKNOWN_PID

SIZE = PtySize(rows=24, cols=80)


def open_terminal(sdk, sbx, **options):
    return Output(sdk, sbx.pty.create, SIZE, terminal=True, **options)


def ask(sbx, terminal, words, expected):
    """The terminal also echoes what is typed, so the answer has brackets that the question lacks."""
    sbx.pty.send_stdin(terminal.pid, f"printf '\\x5b%s\\x5d\\n' \"{words}\"\n".encode())
    terminal.expect(f"[{expected}]\r\n")


def exit_code(sbx, terminal, code):
    sbx.pty.send_stdin(terminal.pid, f"exit {code}\n".encode())
    with pytest.raises(CommandExitException) as caught:
        terminal.handle.wait()
    return caught.value.exit_code


def test_a_terminal_has_its_user_directory_and_variables(sdk, sbx):
    terminal = open_terminal(sdk, sbx, user="root", cwd="/etc", envs={"A": "é"})
    ask(sbx, terminal, "$USER $PWD $A $TERM $(test -t 0 && echo tty)", "root /etc é xterm-256color tty")
    assert exit_code(sbx, terminal, 5) == 5


def test_resizing_reaches_the_guest(sdk, sbx):
    terminal = open_terminal(sdk, sbx)
    ask(sbx, terminal, "$(stty size)", "24 80")
    sbx.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    ask(sbx, terminal, "$(stty size)", "50 132")
    assert exit_code(sbx, terminal, 1) == 1


def test_control_c_interrupts_the_foreground_job(sdk, sbx):
    terminal = open_terminal(sdk, sbx)
    sbx.pty.send_stdin(terminal.pid, b"PS1='<$?>'; (echo $((6 * 7))started; exec sleep infinity)\n")
    terminal.expect("42started")
    sbx.pty.send_stdin(terminal.pid, b"\x03")
    terminal.expect("<130>")
    assert exit_code(sbx, terminal, 2) == 2


def test_a_terminal_keeps_its_state_across_a_reconnect(sdk, sbx):
    first = open_terminal(sdk, sbx)
    ask(sbx, first, "${KEPT:=yes}", "yes")
    first.handle.disconnect()
    second = Output(sdk, sbx.pty.connect, first.pid, terminal=True)
    ask(sbx, second, "still $KEPT", "still yes")
    assert exit_code(sbx, second, 3) == 3


def test_a_terminal_can_be_killed(sdk, sbx):
    terminal = open_terminal(sdk, sbx)
    assert sbx.pty.kill(terminal.pid) is True
    with pytest.raises(CommandExitException) as caught:
        terminal.handle.wait()
    assert (caught.value.exit_code, caught.value.error) == (-1, "signal: killed")


def test_an_unknown_terminal_is_not_found(sdk, sbx):
    assert sbx.pty.kill(UNKNOWN_PID) is False
    with pytest.raises(NotFoundException):
        sbx.pty.send_stdin(UNKNOWN_PID, b"x")
    with pytest.raises(NotFoundException):
        Output(sdk, sbx.pty.connect, UNKNOWN_PID, terminal=True)
    # Older SDKs let their transport's exception out of this one method.
    with pytest.raises(Exception, match=rf"{UNKNOWN_PID}|not.found") as caught:
        sbx.pty.resize(UNKNOWN_PID, SIZE)
    assert caught.type is NotFoundException or caught.value.status.name == "not_found"


def test_an_unknown_user_gets_no_terminal(sdk, sbx):
    with pytest.raises(AuthenticationException, match="invalid username: 'stranger'"):
        open_terminal(sdk, sbx, user="stranger")
