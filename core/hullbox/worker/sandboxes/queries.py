"""Answers questions about the sandboxes, and opens ways into them. Nothing here waits for a sandbox's lock."""

import asyncio
import logging
import socket
from collections.abc import Iterable
from contextlib import ExitStack

from hullbox.agent_client.client import Agent
from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.rpc.generated.worker_pb2 import StatusReply
from hullbox.worker.measuring import measure
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox

log = logging.getLogger(__name__)
# A VM that is gone resets nothing. With these, a connection to it ends after 5 minutes even if nobody closes it.
_KEEPALIVE_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 8),
)


def sandbox_states(manager: SandboxManager) -> dict[str, State]:
    """Return the state of every sandbox on this host. One whose VM is still starting counts as running."""
    states = dict.fromkeys(manager.suspended.names(), State.SUSPENDED)
    states |= dict.fromkeys(manager.dead_vms, State.SUSPENDED)
    states |= dict.fromkeys(manager.vm_sizes, State.RUNNING)
    for sandbox_id, sandbox in manager.running.items():
        if sandbox.is_paused:
            states[sandbox_id] = State.PAUSED
    return states


def worker_status(manager: SandboxManager) -> StatusReply:
    """Report the host's resources, and how much of them is in use."""
    status = manager.capacity.status(manager.templates.vmm, manager.vm_sizes.values(), manager.memory_pressure())
    # A cluster's worker renews its lease with this status, which must not fail for the sake of the metrics.
    try:
        status.measures.CopyFrom(measure(manager, status))
    except (OSError, ValueError, KeyError) as error:
        log.debug("Cannot measure the host: %r", error)
    return status


def status_if_readable(manager: SandboxManager) -> StatusReply | None:
    """Report the host's resources without the measures, for a reply that must not fail for their sake."""
    try:
        return manager.capacity.status(manager.templates.vmm, manager.vm_sizes.values(), manager.memory_pressure())
    except OSError as error:
        log.debug("Cannot read the host's resources: %r", error)
        return None


async def idle_seconds(manager: SandboxManager, sandbox_ids: Iterable[str]) -> dict[str, float]:
    """Measure how long each of these sandboxes has gone unused. Those without a VM are left out."""
    activities = {
        sandbox_id: manager.running[sandbox_id].activity for sandbox_id in sandbox_ids if sandbox_id in manager.running
    }
    for activity in activities.values():
        await asyncio.to_thread(activity.sample)
    return {sandbox_id: activity.idle_seconds for sandbox_id, activity in activities.items()}


async def read_history(manager: SandboxManager, sandbox_id: str) -> bytes:
    """Return the JSON of what the guest has recorded. This is no use of the sandbox."""
    sandbox = _running_sandbox(manager, sandbox_id)
    if not sandbox.accepts_connections or sandbox.freeze_reasons:
        raise UnavailableError("The sandbox is not running")
    return await sandbox.history_reader.read(manager.tasks)


def new_tcp_socket(manager: SandboxManager, sandbox_id: str) -> socket.socket:
    """Make an unconnected socket from which the guest can be reached. This counts as a use of the sandbox."""
    sandbox = _running_sandbox(manager, sandbox_id)
    if not sandbox.accepts_connections:
        raise SandboxNotFoundError(sandbox_id)
    if FreezeReason.FULL_DISK in sandbox.freeze_reasons:
        raise UnavailableError("The sandbox is paused because the server's disk is nearly full")
    if FreezeReason.LOW_MEMORY in sandbox.freeze_reasons:
        raise UnavailableError("The sandbox is paused because the server has nearly no memory left")
    sandbox.activity.mark_used()
    sandbox.liveness.expect_answer()
    return _with_keepalive(sandbox.vm.resources.namespace.tcp_socket())


def new_tcp_sockets(manager: SandboxManager, sandbox_id: str, count: int) -> list[socket.socket]:
    """Do as `new_tcp_socket` does, for several sockets at once."""
    with ExitStack() as undo:
        sockets = [undo.enter_context(new_tcp_socket(manager, sandbox_id))]
        with manager.running[sandbox_id].vm.resources.namespace.entered():
            sockets += [_with_keepalive(undo.enter_context(socket.socket())) for _ in range(count - 1)]
        undo.pop_all()
    return sockets


def take_egress_listeners(manager: SandboxManager, sandbox_id: str) -> list[socket.socket]:
    """Hand over the listeners at which the guest's outgoing traffic arrives."""
    return _running_sandbox(manager, sandbox_id).vm.resources.namespace.take_listeners()


def agent_of(manager: SandboxManager, sandbox_id: str) -> Agent:
    return _running_sandbox(manager, sandbox_id).vm.agent


def _with_keepalive(guest_socket: socket.socket) -> socket.socket:
    for level, option, value in _KEEPALIVE_OPTIONS:
        guest_socket.setsockopt(level, option, value)
    return guest_socket


def _running_sandbox(manager: SandboxManager, sandbox_id: str) -> RunningSandbox:
    if sandbox_id not in manager.running:
        raise SandboxNotFoundError(sandbox_id)
    return manager.running[sandbox_id]
