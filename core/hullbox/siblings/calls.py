"""Turns a function into one that runs in the first sibling, or in all of them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, ParamSpec, TypeVar

from hullbox.domain.errors import UnavailableError
from hullbox.siblings.exchange import Exchange, Invocation, Kind, Reply
from hullbox.siblings.mailbox import Mailbox

P = ParamSpec("P")
T = TypeVar("T")
Hold = AbstractAsyncContextManager[object]

ANSWER_SECONDS = 60
"""A request to all the siblings waits this long for them. One to the first waits as long as it would there."""
_FIRST = [0]


class Siblings:
    """Connects this process to the machine's other front ends. Without a mailbox, it is the only one.

    Every sibling registers the same functions under the same names, by passing each to one of the methods here. A name
    completes the sentence "Cannot ...". Arguments and results are copied between processes.
    """

    def __init__(
        self, mailbox: Mailbox | None = None, run_id: str = "", begin_stopping: Callable[[], None] = lambda: None
    ) -> None:
        """Call this in the event loop. `run_id` differs at each start of the siblings.

        `begin_stopping` is called when the first sibling is waiting for this one to stop.
        """
        number = mailbox.number if mailbox else 0
        self.count = mailbox.count if mailbox else 1
        self.is_first = number == 0
        # The first has the name that a single front end has. The others' names are never used again.
        names = ["", *(f"{run_id}-{other}" for other in range(1, self.count))]
        self.name = names.pop(number)
        self.other_names = set(names)
        self._functions: dict[str, Callable[..., Any]] = {}
        self._exchange = Exchange(mailbox, self._functions) if mailbox else None
        self._has_first_started = asyncio.Event()
        self._wait_for_first = self.call_first("wait for the start", self._has_first_started.wait)
        self._stop_others = self.tell_others("stop", begin_stopping)

    # Starting and stopping

    async def wait_for_first(self) -> None:
        """Return when the first sibling is serving."""
        try:
            await self._wait_for_first()
        except UnavailableError:
            # It has failed, and only its reason names the cause. The supervisor reports that, and kills this process.
            await asyncio.Future()

    def let_others_start(self) -> None:
        """End the others' `wait_for_first`."""
        self._has_first_started.set()

    async def wait_until_last(self) -> None:
        """In the first sibling, return when the others have stopped, since they need it until then."""
        if self._exchange and self.is_first and self._has_first_started.is_set():
            self._stop_others()  # The signal may have reached only this process.
            await self._exchange.is_alone.wait()

    async def close(self) -> None:
        if self._exchange:
            await self._exchange.close()

    async def flush(self) -> None:
        """Return when the others are sure to act on what they have been told, before they serve a later request."""
        if self._exchange:
            async with _in_time():
                await self._exchange.flush()

    # Functions that run in the first sibling

    def tell_first(self, name: str, function: Callable[P, None]) -> Callable[P, None]:
        """Return a function that has the first sibling call this one, and does not wait for that."""
        exchange = self._register(name, function)
        if exchange is None or self.is_first:
            return function
        return lambda *args, **kwargs: exchange.tell(_FIRST, Invocation(name, args, kwargs))

    def call_first(self, name: str, function: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
        """Return a function that awaits this one in the first sibling. It goes on there if the caller is cancelled."""
        exchange = self._register(name, function)
        if exchange is None or self.is_first:
            return function

        async def call(*args: P.args, **kwargs: P.kwargs) -> T:
            async with exchange.requesting(Kind.CALL, _FIRST, Invocation(name, args, kwargs)) as (reply,):
                result: T = (await reply).result()
                return result

        return call

    def hold_in_first(self, name: str, function: Callable[P, Hold]) -> Callable[P, Hold]:
        """Return a function whose block runs while the first sibling is inside this context manager, such as a lock."""
        exchange = self._register(name, function)
        if exchange is None or self.is_first:
            return function

        @asynccontextmanager
        async def hold(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[None]:
            async with exchange.requesting(Kind.HOLD, _FIRST, Invocation(name, args, kwargs)) as (reply,):
                (await reply).result()
                yield

        return hold

    # Functions that run in several siblings. Those that have not started or have stopped are left out.

    def tell_others(self, name: str, function: Callable[P, None]) -> Callable[P, None]:
        """Return a function that has each other sibling call this one, and does not wait for that."""
        exchange = self._register(name, function)

        def tell(*args: P.args, **kwargs: P.kwargs) -> None:
            if exchange:
                exchange.tell(exchange.others, Invocation(name, args, kwargs))

        return tell

    def call_all(self, name: str, function: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[list[T]]]:
        """Return a function that awaits this one in every sibling, and lists the results, with its own first."""
        exchange = self._register(name, function)

        async def call(*args: P.args, **kwargs: P.kwargs) -> list[T]:
            if exchange is None:
                return [await function(*args, **kwargs)]
            async with exchange.requesting(Kind.CALL, exchange.others, Invocation(name, args, kwargs)) as replies:
                return [await function(*args, **kwargs), *await _results(replies)]

        return call

    def hold_in_all(self, name: str, function: Callable[P, Hold]) -> Callable[P, Hold]:
        """Return a function whose block runs while every sibling is inside this context manager."""
        exchange = self._register(name, function)
        if exchange is None:
            return function

        @asynccontextmanager
        async def hold(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[None]:
            invocation = Invocation(name, args, kwargs)
            async with (
                exchange.requesting(Kind.HOLD, exchange.others, invocation) as replies,
                function(*args, **kwargs),
            ):
                await _results(replies)
                yield

        return hold

    def _register(self, name: str, function: Callable[..., Any]) -> Exchange | None:
        if self._exchange:
            assert name not in self._functions, name
            self._functions[name] = function
        return self._exchange


async def _results(replies: list[asyncio.Future[Reply]]) -> list[Any]:
    async with _in_time():
        received = [await reply for reply in replies]
    return [reply.result() for reply in received if not reply.is_absent]


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            yield
    except TimeoutError:
        raise UnavailableError("One of the server's processes is not answering. Try again shortly.") from None
