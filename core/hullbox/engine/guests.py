"""The engine's connections into running sandboxes."""

from functools import partial
from weakref import WeakValueDictionary

from hullbox.agent.client import Agent
from hullbox.agent.connection import Dialer
from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.rpc.client import WorkerClient


class Guests:
    def __init__(self, worker: WorkerClient) -> None:
        self._worker = worker
        # A dialer lasts as long as a request uses it, so an idle sandbox costs nothing here.
        self._dialers: WeakValueDictionary[str, Dialer] = WeakValueDictionary()

    def agent(self, sandbox_id: str) -> Agent:
        fresh = Dialer(partial(self._worker.tcp_socket, sandbox_id))
        return Agent(self._dialers.setdefault(sandbox_id, fresh))

    def disconnect(self, sandbox_id: str) -> None:
        """End every request that is using the sandbox."""
        if dialer := self._dialers.pop(sandbox_id, None):
            dialer.fail(partial(SandboxNotFoundError, sandbox_id))

    def disconnect_all(self) -> None:
        for dialer in list(self._dialers.values()):
            dialer.fail(partial(UnavailableError, "The server is stopping. The sandbox and its commands run on."))
