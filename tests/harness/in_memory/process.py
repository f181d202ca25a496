"""Holds what the in-memory worker and gateway share: serving calls, being killed and started, and injected faults."""

import asyncio
import functools
from dataclasses import dataclass, field

import grpc

from hullbox.domain.errors import HullboxError
from hullbox.rpc import wire

# A caller that waits for a process to come back gives up after this long. gRPC's own deadlines are in real time.
_DEADLINE_SECONDS = 60


@dataclass
class Fault:
    """What happens to the next calls of one method. With neither an error nor a crash, they hang until `release`."""

    method: str
    after_effect: bool
    times: float = 1
    error: HullboxError | None = None
    crashes: bool = False
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self):
        """Let the calls that hang go on, and leave later ones alone."""
        self.times = 0
        self.released.set()


class _ConnectionLostError(Exception):
    """A real caller would have found the socket closed."""


def unary(effect):
    """Make a gRPC handler of a plain method that takes a request, and returns a reply or raises a `HullboxError`."""

    @functools.wraps(effect)
    async def handler(process, request, context):
        return await process.answer(effect.__name__, request, context, functools.partial(effect, process, request))

    return handler


class Process:
    """Stands in for a process that serves gRPC. A call that has arrived runs to its end even if its caller hangs up.

    The socket stays open while the process is down, and calls get the status that a closed one would give them. A real
    reconnection would make tests wait for real time.
    """

    WAITED_FOR = frozenset()
    """Besides `Watch`, callers make these calls with `wait_for_ready`."""

    def __init__(self, tracker):
        self.log = []
        """Holds the method and the request of each call that has arrived, except for streams."""
        self.on_call = lambda method: None
        """This is called just before a call arrives."""
        self._tracker = tracker
        self._faults = []
        self._work = set()
        self._watchers = set()
        self._is_up = asyncio.Event()
        self._is_up.set()
        self._killed = asyncio.get_running_loop().create_future()

    @property
    def is_up(self):
        return self._is_up.is_set()

    def requests(self, method):
        return [request for name, request in self.log if name == method]

    def fail(self, method, error, *, after_effect=False, times=1):
        """Have the next calls of that method fail with the error."""
        return self._inject(Fault(method, after_effect, times, error=error))

    def hang(self, method, *, after_effect=False, times=1):
        """Have the next calls of that method hang. `await fault.reached.wait()` returns when one does."""
        return self._inject(Fault(method, after_effect, times))

    def crash_at(self, method, *, after_effect=False):
        """Kill the process during the next call of that method."""
        return self._inject(Fault(method, after_effect, crashes=True))

    def kill(self):
        """Break every call. What a real process keeps on disk stays."""
        self._is_up.clear()
        self._killed.set_result(None)
        self._killed = asyncio.get_running_loop().create_future()
        for task in self._work:
            task.cancel()

    def start(self):
        self._is_up.set()

    def restart(self):
        self.kill()
        self.start()

    def heal(self):
        """End every fault, and start the process if it is down."""
        for fault in self._faults:
            fault.release()
        self.start()

    def notify(self):
        """Have every `Watch` reply."""
        for changed in self._watchers:
            changed.set()

    async def perform(self, method, request, effect):
        """Have a call's effect, with the faults that are set for it."""
        await self._suffer_fault(method, after_effect=False)
        reply = effect()
        await self._suffer_fault(method, after_effect=True)
        return reply

    async def answer(self, method, request, context, effect):
        self.on_call(method)
        call = await self._receive(context)
        try:
            if method in self.WAITED_FOR and not self.is_up:
                await self._wait_for(self._is_up, [call.dropped], _DEADLINE_SECONDS)
            if not self.is_up:
                raise _ConnectionLostError
            self.log.append((method, request))
            work = asyncio.create_task(self._outcome_of(method, request, effect))
            self._work.add(work)
            work.add_done_callback(self._work.remove)
            await asyncio.wait([work, call.dropped], return_when=asyncio.FIRST_COMPLETED)
            if call.dropped.done() or work.cancelled():
                raise _ConnectionLostError
        except _ConnectionLostError:
            call.is_in_handler = False
            await context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")
        call.is_in_handler = False
        outcome = work.result()
        if isinstance(outcome, HullboxError):
            await context.abort(wire.status_of(outcome), str(outcome))
        return outcome

    async def stream(self, context, replies):
        """Serve a call whose replies are all known at once."""
        call = await self._receive(context)
        call.is_in_handler = False
        if not self.is_up:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")
        for reply in replies:
            await context.write(reply)

    async def watch(self, context, reply):
        """Serve `Watch`: reply when the process is up, and again after each `notify`."""
        call = await self._receive(context)
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            await self._wait_for(self._is_up, [call.dropped])
            killed = self._killed
            while True:
                changed.clear()
                call.unread_replies += 1
                call.is_in_handler = False
                await context.write(reply)
                call.is_in_handler = True
                await self._wait_for(changed, [call.dropped, killed])
        except _ConnectionLostError:
            call.is_in_handler = False
            await context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")
        finally:
            self._watchers.remove(changed)

    async def _receive(self, context):
        call = self._tracker.arriving(context)
        if call is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The caller is cut off")
        call.is_in_handler = True
        return call

    async def _outcome_of(self, method, request, effect):
        try:
            return await self.perform(method, request, effect)
        except HullboxError as error:
            return error

    async def _wait_for(self, event, interruptions, timeout_seconds=None):
        waiting = asyncio.create_task(event.wait())
        try:
            await asyncio.wait([waiting, *interruptions], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if any(interruption.done() for interruption in interruptions):
            raise _ConnectionLostError

    def _inject(self, fault):
        assert hasattr(self, fault.method), f"There is no call {fault.method}"
        self._faults.append(fault)
        return fault

    async def _suffer_fault(self, method, *, after_effect):
        for fault in self._faults:
            if fault.times > 0 and fault.method == method and fault.after_effect == after_effect:
                break
        else:
            return
        fault.times -= 1
        fault.reached.set()
        if fault.error:
            raise fault.error
        if fault.crashes:
            self.kill()
            raise asyncio.CancelledError
        await fault.released.wait()
