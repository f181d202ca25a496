"""Attaches this process's input, output and signals to a command that runs in a sandbox."""

import os
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from hullbox.cli.output import print_json
from hullbox.client.api import ApiError, ConnectionLostError
from hullbox.client.commands import SandboxCommand
from hullbox.domain.errors import HostError

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_INPUT_CHUNK_BYTES = 256 * 1024
_TIMED_OUT_STATUS = 124
"""This is the status with which `timeout` exits."""


def attach_streams(command: SandboxCommand, *, send_stdin: bool, as_json: bool) -> int:
    """Pass signals to a command and print its output until it ends. Return the status to exit with.

    With `as_json`, the output is collected and printed at the end as one object.
    """
    if send_stdin:
        _start_thread(_send_piped_input, command)
    _forward_signals(command)
    collected = {"stdout": bytearray(), "stderr": bytearray()}

    def collect(stream: str, data: bytes) -> None:
        collected[stream].extend(data)

    try:
        result = command.follow(collect if as_json else _write_output)
    except (KeyboardInterrupt, BrokenPipeError) as error:
        with suppress(HostError):
            command.send_signal(signal.SIGKILL)
        return 128 + (signal.SIGPIPE if isinstance(error, BrokenPipeError) else signal.SIGINT)
    if as_json:
        print_json(result | {stream: data.decode(errors="replace") for stream, data in collected.items()})
    return _TIMED_OUT_STATUS if result["timed_out"] else int(result["code"])


def terminal_size() -> tuple[int, int]:
    """Return this terminal's columns and rows. The variables COLUMNS and LINES may be stale, so they are not used."""
    columns, rows = os.get_terminal_size(_STDIN)
    return columns or 80, rows or 24


def attach_terminal(command: SandboxCommand) -> int:
    """Connect this terminal to a command's terminal until the command ends, and return its exit status."""
    signal.signal(signal.SIGWINCH, lambda *_: _start_thread(command.resize, *terminal_size()))
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with _raw_terminal():
            _start_thread(_send_keystrokes, command)
            return int(command.follow(_write_output, allow_gaps=True)["code"])
    except (KeyboardInterrupt, OSError, termios.error):
        command.send_signal(signal.SIGHUP)
        raise


def _forward_signals(command: SandboxCommand) -> None:
    """Send the first signal of each kind on to the command. The second raises KeyboardInterrupt here."""

    def forward(signal_number: int, frame: object) -> None:
        signal.signal(signal_number, signal.default_int_handler)
        _start_thread(command.send_signal, signal_number)

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, forward)


def _write_output(stream: str, data: bytes) -> None:
    descriptor = _STDOUT if stream == "stdout" else _STDERR
    while data:
        written = os.write(descriptor, data)
        data = data[written:]


def _send_piped_input(command: SandboxCommand) -> None:
    try:
        while data := os.read(_STDIN, _INPUT_CHUNK_BYTES):
            command.send_input(data)
    except (ConnectionLostError, ApiError) as error:
        if isinstance(error, ApiError) and error.status < 500:
            raise
        # A part of the chunk may have arrived, so either resending or skipping it could damage the input.
        click.echo("Error: Some of the input was lost, so the command is killed.", err=True)
        command.send_signal(signal.SIGKILL)
    else:
        command.close_input()


def _send_keystrokes(command: SandboxCommand) -> None:
    while data := os.read(_STDIN, _INPUT_CHUNK_BYTES):
        with suppress(HostError):  # Whoever types can see what has not arrived.
            command.send_input(data)


def _start_thread(work: Callable[..., None], *arguments: object) -> None:
    """Call the server while the main thread follows the command's output."""

    def run() -> None:
        # A call fails if the command has ended or the server is gone, and the main thread reports both.
        with suppress(HostError, OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    attributes = termios.tcgetattr(_STDIN)
    try:
        tty.setraw(_STDIN, termios.TCSADRAIN)
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, attributes)
