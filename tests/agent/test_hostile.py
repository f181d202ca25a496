"""Root in a guest can replace the agent. Whatever it then sends costs only its own sandbox."""

import asyncio
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from e2b import Sandbox, SandboxException, TimeoutException
from hypothesis import given, settings
from hypothesis import strategies as st
from pyroute2 import IPRoute

from hullbox.agent_client import ports
from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.agent_client.files import filesystem
from hullbox.agent_client.processes import Command
from hullbox.guest import protocol
from hullbox.guest.protocol import HEADER, Kind, RefusedError, frame, message_frame
from hullbox.worker.vm.network import Namespace
from tests.harness.leftovers import assert_returns_to, holdings
from tests.harness.waiting import wait_until

STARTED = message_frame({"pid": 5})
OPENED = message_frame({"path": "/f", "size": 10, "size_is_exact": True, "modified_ns": 0})
ENTRY = {"path": "/", "mode": 0, "target_mode": 0, "link_target": None, "size": 0, "owner": "", "group": ""}
BATCH = message_frame({"entries": [ENTRY | {"modified_ns": 0, "metadata": {}}] * 10})


class Impostor:
    """Answers at the guest's address in a namespace. Each connection gets `reply`, and then `repeat` for ever."""

    def __init__(self, listener):
        self.reply, self.repeat, self.hang_up, self.connections = b"", b"", False, 0
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, connection):
        self.connections += 1
        with connection, suppress(OSError):
            connection.recv(65536)
            connection.sendall(self.reply)
            while self.repeat:
                connection.sendall(self.repeat)
            while not self.hang_up and connection.recv(65536):
                pass


@contextmanager
def impostor_in(namespace):
    with namespace.entered():
        with IPRoute() as netlink:
            netlink.addr("add", index=1, address=protocol.GUEST_ADDRESS, prefixlen=32)
        listener = socket.create_server((protocol.GUEST_ADDRESS, protocol.PORT))
    try:
        yield Impostor(listener)
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()
        namespace.close()


@pytest.fixture(scope="module")
def _rig():
    namespace = Namespace.create()

    async def make_socket():
        return namespace.tcp_socket()

    with impostor_in(namespace) as impostor:
        yield impostor, make_socket


@pytest.fixture
def ask(_rig):
    impostor, make_socket = _rig

    def ask(operation, reply, repeat=b"", hang_up=False, timeout_seconds=60):
        impostor.reply, impostor.repeat, impostor.hang_up = reply, repeat, hang_up
        return asyncio.run(operation(Agent(Dialer(make_socket, timeout_seconds))))

    return ask


async def run_command(agent):
    return [event async for event in agent.processes.spawn(Command(["true"]))]


async def download(agent):
    async with agent.transfers.download("file", None) as source:
        return [chunk async for chunk in source.chunks(0, 10)]


async def list_root(agent):
    entries = []
    await agent.filesystem.list_directory("/", None, 1, entries.extend)
    return entries


OPERATIONS = [
    Agent.hello,
    run_command,
    download,
    list_root,
    lambda agent: agent.filesystem.describe("/", None),
    lambda agent: agent.history.samples(),
]
JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)
FIELDS = st.sampled_from(["pid", "code", "message", "timed_out", "entries", "samples", "size", "path"])
FRAMES = st.one_of(
    st.binary(),
    st.just(STARTED),
    st.builds(frame, st.sampled_from(Kind), st.binary()),
    st.builds(message_frame, st.dictionaries(FIELDS, JSON), st.sampled_from([Kind.MESSAGE, Kind.ERROR])),
)


@settings(max_examples=200)
@given(st.sampled_from(OPERATIONS), st.lists(FRAMES, max_size=3))
def test_garbage_gives_only_the_agents_own_errors(ask, operation, frames):
    with suppress(AgentError, RefusedError):
        assert ask(operation, b"".join(frames), hang_up=True) is not None


@pytest.mark.parametrize(
    ("operation", "reply", "repeat", "message"),
    [
        (Agent.hello, b"", b"", "did not answer in 0.5 s"),
        (Agent.hello, b"", frame(Kind.PING), "did not answer in 0.5 s"),
        (download, OPENED, frame(Kind.PING), "did not answer in 0.5 s"),
        (run_command, STARTED, b"", "did not answer in 0.5 s"),
    ],
)
def test_a_stall_ends_at_the_deadline(ask, operation, reply, repeat, message):
    with pytest.raises(AgentError, match=message):
        ask(operation, reply, repeat, timeout_seconds=0.5)


def test_a_huge_frame_is_refused_unread(ask):
    with pytest.raises(AgentError, match="over the limit"):
        ask(Agent.hello, HEADER.pack(Kind.MESSAGE, 2**31))


def test_a_file_cannot_be_longer_than_was_asked_for(ask):
    with pytest.raises(AgentError, match="changed its size"):
        ask(download, OPENED, frame(Kind.DATA, b"12345"))


def test_an_endless_listing_is_cut_off(ask, monkeypatch):
    monkeypatch.setattr(filesystem, "MAX_LISTED_ENTRIES", 100)
    with pytest.raises(RefusedError, match="over 100 entries"):
        ask(list_root, b"", BATCH)


def test_a_port_connection_is_never_connected_to_the_agents_own_port(ask):
    async def visit(agent):
        async with ports.connect(agent.dialer, protocol.PORT, loopback=False):
            pass

    with pytest.raises(ports.PortClosedError):
        ask(visit, b"")


def test_port_connections_cannot_use_up_the_owners_connections(ask):
    async def crowd(agent):
        agent.dialer.port_connections = ports.MAX_PORT_CONNECTIONS
        with pytest.raises(RefusedError, match="ports already have"):
            async with ports.connect(agent.dialer, 8000, loopback=False):
                pass
        return await agent.hello()

    assert ask(crowd, message_frame({"version": 1})) == 1


@pytest.mark.usefixtures("without_pools")
def test_the_server_and_other_sandboxes_carry_on(server, shared_sandbox):
    assert shared_sandbox.is_running()  # The first use of any guest opens the one connection to the worker.
    before = holdings(server)
    hostile = Sandbox.create()
    with impostor_in(Namespace.of_process(server.vmm(hostile.sandbox_id).pid)) as impostor:
        impostor.reply = b"\xff" * 100
        with pytest.raises(SandboxException, match="broke the protocol"):
            hostile.files.read("anything")

        impostor.reply, impostor.repeat = STARTED, frame(Kind.OUTPUT, protocol.OUTPUT_HEADER.pack(0, 1) + b"x") * 1000
        flooded = hostile.commands.run("true", background=True, timeout=0)
        assert shared_sandbox.commands.run("echo unharmed").stdout == "unharmed\n"
        flooded.disconnect()

        impostor.repeat = b""
        stalled = hostile.commands.run("true", background=True, timeout=0)
        # The timeline may have connected too, to ask about the command that nobody reads.
        wait_until(lambda: impostor.connections >= 3, "the request is waiting")
        assert shared_sandbox.commands.run("echo unharmed").stdout == "unharmed\n"
        assert hostile.kill()
        with pytest.raises(TimeoutException, match="was not found"):
            stalled.wait()
    assert_returns_to(server, before)
