"""Runs what an SSH session asks for, which is a shell, a command or SFTP, as a process in the sandbox."""

import asyncio
import re
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import ById, Command, Ended, Event, Output, TerminalSize
from hullbox.api.errors import error_body
from hullbox.api.ssh.channel import ChannelStream
from hullbox.api.ssh.library import asyncssh
from hullbox.api.ssh.processes import close_output, send_input, spawn_exact
from hullbox.api.ssh.transport import TunnelTransport
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.engine import Engine
from hullbox.engine.limits import check_env
from hullbox.guest import protocol
from hullbox.guest.protocol import Channel, RefusedError
from hullbox.http_proxy.duplex import until_first_ends

_FAILED_STATUS = 255
"""`ssh` exits with this when it fails itself."""
_START_TIMEOUT_SECONDS = 60
_MAX_TERMINAL_SIDE = 65535
_LOCALE = re.compile(r"LANG|LC_.*")
_SHELL = ("/bin/bash", "-l")
# No login shell runs this, because anything that a profile printed would break the protocol.
_SFTP_SCRIPT = f"""for directory in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec; do
    [ ! -x $directory/sftp-server ] || exec $directory/sftp-server
done
[ ! -f {protocol.SFTP_SERVER} ] || exec {" ".join(protocol.PYTHON)} {protocol.SFTP_SERVER}
echo "hullbox: SFTP needs OpenSSH's sftp-server in this sandbox. Install it, or use hullbox cp." >&2
exit 127"""


class Session(ChannelStream, asyncssh.SSHServerSession[bytes]):
    """Collects the requests of one session channel, and then runs its process. A `user` of None is the default one."""

    channel: asyncssh.SSHServerChannel[bytes]

    def __init__(self, transport: TunnelTransport, engine: Engine, sandbox: Sandbox, user: str | None) -> None:
        super().__init__(transport)
        self._engine = engine
        self._sandbox = sandbox
        self._user = user
        self._argv: tuple[str, ...] = ()
        self._terminal: TerminalSize | None = None
        self._terminal_env: dict[str, str] = {}
        self._new_size: TerminalSize | None = None
        self._new_signals: set[int] = set()
        self._has_reader_left = False
        self._has_controls = asyncio.Event()

    def connection_made(self, chan: Any) -> None:
        super().connection_made(chan)
        # AsyncSSH has no callback for OpenSSH's request "end of write", and looks for its handler under this name.
        chan._process_eow_at_openssh_dot_com_request = self._end_of_write_received

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        self._terminal = _terminal_size(*term_size[:2])
        self._terminal_env = {"TERM": term_type or "dumb", "LANG": "C.UTF-8"}
        return True

    def shell_requested(self) -> bool:
        self._argv = _SHELL
        return True

    def exec_requested(self, command: str) -> bool:
        self._argv = (*_SHELL, "-c", command)
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._argv = (protocol.BUSYBOX, "sh", "-c", _SFTP_SCRIPT)
        return subsystem == "sftp"

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._new_size = _terminal_size(width, height)
        self._has_controls.set()

    def signal_received(self, signal: str) -> None:
        if number := _signal_number(signal):
            self._new_signals.add(number)
            self._has_controls.set()

    def _end_of_write_received(self, packet: object) -> bool:
        """Note that the client can no longer write the output anywhere, as in `ssh HOST yes | head`."""
        self._has_reader_left = True
        self._has_controls.set()
        return True

    async def run(self) -> None:
        """Run the process until it ends or the client leaves, and then close the channel."""
        try:
            await asyncio.wait_for(self.has_started.wait(), _START_TIMEOUT_SECONDS)
            await self._run_process()
        except OSError:
            pass  # The client has closed the channel, or has never said what to run.
        except Exception as error:
            line_end = "\r\n" if self._terminal else "\n"
            with suppress(OSError):
                await self.write(f"hullbox: {error_body(error).message}{line_end}".encode(), is_stderr=True)
                self.channel.exit(_FAILED_STATUS)
        finally:
            if self.is_open:
                self.channel.close()

    async def _run_process(self) -> None:
        # Many clients send their own locale by default, which few templates have installed.
        given = {name: value for name, value in self.channel.get_environment().items() if not _LOCALE.fullmatch(name)}
        env = self._terminal_env | given
        check_env(env)
        command = Command(self._argv, env, user=self._user, stdin=True, terminal=self._terminal, is_session=True)
        sandbox = await self._engine.sandboxes.get(self._sandbox.team_id, self._sandbox.id)
        agent = await self._engine.sandboxes.agent_of(sandbox)
        await self._engine.checkpoints.before_command(sandbox)
        described = {"command": self.channel.get_command(), "user": self._user or sandbox.user}
        kind = self.channel.get_subsystem() or "ssh"
        with self._engine.recorder.session(sandbox, kind, env, terminal=bool(self._terminal), **described) as recorded:
            async with aclosing(spawn_exact(agent, command)) as events:
                await anext(events)
                await until_first_ends(
                    self._send_output(events, recorded),
                    send_input(agent, command, self),
                    self._send_controls(agent, command),
                )

    async def _send_output(self, events: AsyncIterator[Event], recorded: dict[str, object]) -> None:
        async for event in events:
            if isinstance(event, Output):
                await self.write(event.data, is_stderr=event.channel == Channel.STDERR)
            elif isinstance(event, Ended):
                # As in `hullbox exec`, death by a signal is 128 plus its number. `ssh` would turn every one into 255.
                recorded["exit_code"] = exit_code = event.code if event.code >= 0 else 128 - event.code
                await self.write_eof()
                self.channel.exit(exit_code)

    async def _send_controls(self, agent: Agent, command: Command) -> None:
        """Pass on signals, changes of the terminal's size, and the end of the output's reader."""
        while await self._has_controls.wait():
            self._has_controls.clear()
            size, self._new_size = self._new_size, None
            with suppress(RefusedError):  # The process has ended, or has no terminal.
                while self._new_signals:
                    await agent.processes.signal(ById(command.id), self._new_signals.pop(), whole_group=True)
                if self._has_reader_left:
                    self._has_reader_left = False
                    await close_output(agent, command)
                if size:
                    await agent.processes.resize(ById(command.id), size)


def _terminal_size(columns: int, rows: int) -> TerminalSize:
    """Return a usable size. A client whose own input is no terminal sends zeros."""
    return TerminalSize(min(columns, _MAX_TERMINAL_SIDE) or 80, min(rows, _MAX_TERMINAL_SIDE) or 24)


def _signal_number(name: str) -> int | None:
    return signal.Signals.__members__.get(f"SIG{name}")
