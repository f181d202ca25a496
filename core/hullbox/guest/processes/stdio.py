"""Makes the pipes or the terminal through which the agent talks to a new process."""

import contextlib
import fcntl
import os
import struct
import termios
from typing import NamedTuple

from hullbox.guest.accounts import Account
from hullbox.guest.protocol import Channel, Message

_TTY_GID = 5
_TIOCGPTN = 0x80045430


class Stdio(NamedTuple):
    """Holds both sides of a new process's standard streams."""

    for_child: list[int] | str
    """The child gets these three descriptors, or opens the terminal at this path."""
    outputs: dict[int, Channel]
    """The agent reads the child's output from these descriptors."""
    input: int | None
    """The agent writes the child's input to this descriptor, if the child takes any."""


def open_stdio(
    request: Message, account: Account, child_ends: contextlib.ExitStack, agent_ends: contextlib.ExitStack
) -> Stdio:
    """Make what a request to start a process asks for. Each new descriptor's closing is put on its side's stack."""

    def register(agent_end: int, child_end: int, gid: int) -> None:
        agent_ends.callback(os.close, agent_end)
        child_ends.callback(os.close, child_end)
        os.set_blocking(agent_end, False)
        # Opening /dev/stdout again, as shells do, needs permission on the pipe itself.
        os.fchown(child_end, account.uid, gid)

    if request.get("terminal"):
        master, slave = os.openpty()
        register(master, slave, _TTY_GID)
        set_terminal_size(master, request["terminal"])
        terminal_input = os.dup(master)
        agent_ends.callback(os.close, terminal_input)
        (terminal_number,) = struct.unpack("I", fcntl.ioctl(master, _TIOCGPTN, bytes(4)))
        return Stdio(for_child=f"/dev/pts/{terminal_number}", outputs={master: Channel.PTY}, input=terminal_input)

    stdout, child_stdout = os.pipe()
    register(stdout, child_stdout, account.gid)
    stderr, child_stderr = os.pipe()
    register(stderr, child_stderr, account.gid)
    stdin = None
    if request["stdin"]:
        child_stdin, stdin = os.pipe()
        register(stdin, child_stdin, account.gid)
    else:
        child_stdin = os.open("/dev/null", os.O_RDONLY)
        child_ends.callback(os.close, child_stdin)
    return Stdio(
        for_child=[child_stdin, child_stdout, child_stderr],
        outputs={stdout: Channel.STDOUT, stderr: Channel.STDERR},
        input=stdin,
    )


def set_terminal_size(terminal: int, size: Message) -> None:
    rows = min(size["rows"], 0xFFFF)
    columns = min(size["columns"], 0xFFFF)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
