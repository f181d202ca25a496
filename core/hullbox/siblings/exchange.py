"""Sends one sibling's requests to the others, and runs those that it receives."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from enum import IntEnum, auto
from itertools import count
from typing import Any, NamedTuple

from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.siblings.mailbox import Mailbox
from hullbox.tasks.background import BackgroundTasks

log = logging.getLogger(__name__)
_LAST_FLUSH_SECONDS = 5


class Kind(IntEnum):
    """Says what a message asks of its receiver."""

    TELL = auto()
    """Call a plain function, and send no reply."""
    CALL = auto()
    """Await a function, and reply with its result."""
    HOLD = auto()
    """Enter a context manager, reply, and stay inside until `RELEASE`."""
    RELEASE = auto()
    REPLY = auto()
    LEAVE = auto()
    """The sender is stopping, and sends nothing more."""


class Invocation(NamedTuple):
    """Names a function that every sibling has registered, with the arguments for it."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Reply(NamedTuple):
    """Holds the outcome of a call or a hold."""

    value: Any = None
    error: tuple[type[Exception], tuple[Any, ...], dict[str, Any]] | None = None
    """This is an error's class, arguments and attributes. Most errors cannot be pickled as they are."""
    is_absent: bool = False
    """The sibling has not registered the function yet, or has stopped."""

    def result(self) -> Any:
        """Return the value, or raise the error."""
        if self.is_absent:
            raise UnavailableError("The server is starting or stopping. Try again shortly.")
        if self.error is None:
            return self.value
        error_class, args, attributes = self.error
        error = error_class.__new__(error_class, *args)
        vars(error).update(attributes)
        raise error


class Exchange:
    """Matches replies with requests, and owns the tasks that serve the other siblings' requests."""

    def __init__(self, mailbox: Mailbox, functions: dict[str, Callable[..., Any]]) -> None:
        self._mailbox = mailbox
        self._functions = functions
        self._tasks = BackgroundTasks()
        self._request_numbers = count()
        # The keys of these two are the other sibling's number and the request's.
        self._awaited: dict[tuple[int, int], asyncio.Future[Reply]] = {}
        self._holds: dict[tuple[int, int], asyncio.Task[None]] = {}
        self.others = [number for number in range(mailbox.count) if number != mailbox.number]
        """These siblings have not left."""
        self.is_alone = asyncio.Event()
        self.flush = mailbox.flush
        mailbox.start(self._on_message)

    def tell(self, receivers: list[int], invocation: Invocation) -> None:
        self._mailbox.send(receivers, (Kind.TELL, 0, invocation))

    @asynccontextmanager
    async def requesting(
        self, kind: Kind, receivers: list[int], invocation: Invocation
    ) -> AsyncIterator[list[asyncio.Future[Reply]]]:
        """Send a call or a hold, and yield each receiver's future reply. A hold is released when the block ends."""
        number = next(self._request_numbers)
        replies = {(receiver, number): asyncio.get_running_loop().create_future() for receiver in receivers}
        self._mailbox.send(receivers, (kind, number, invocation))
        self._awaited |= replies
        try:
            for receiver in set(receivers).difference(self.others):
                self._on_reply((receiver, number), Reply(is_absent=True))
            yield list(replies.values())
        finally:
            for key in replies:
                self._awaited.pop(key, None)
            if kind == Kind.HOLD:
                self._mailbox.send([receiver for receiver, _ in replies], (Kind.RELEASE, number, None))

    async def close(self) -> None:
        """Tell the others that this sibling has stopped."""
        self._mailbox.send(self.others, (Kind.LEAVE, 0, None))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._mailbox.flush(), _LAST_FLUSH_SECONDS)
        self._mailbox.close()
        await self._tasks.cancel_all()

    def _on_message(self, sender: int, message: tuple[Kind, int, Any]) -> None:
        kind, number, content = message
        key = (sender, number)
        match kind:
            case Kind.TELL:
                self._run_told(content)
            case Kind.CALL:
                self._tasks.start(self._serve(kind, key, content))
            case Kind.HOLD:
                self._holds[key] = self._tasks.start(self._serve(kind, key, content))
            case Kind.RELEASE:
                self._holds.pop(key).cancel()
            case Kind.REPLY:
                self._on_reply(key, content)
            case Kind.LEAVE:
                self._on_leave(sender)

    def _run_told(self, invocation: Invocation) -> None:
        try:
            if function := self._functions.get(invocation.name):
                function(*invocation.args, **invocation.kwargs)
        except Exception:
            log.exception("Cannot %s for another front-end process", invocation.name)

    async def _serve(self, kind: Kind, key: tuple[int, int], invocation: Invocation) -> None:
        sender, number = key

        def send(reply: Reply) -> None:
            self._mailbox.send([sender], (Kind.REPLY, number, reply))

        function = self._functions.get(invocation.name)
        try:
            if function is None:
                send(Reply(is_absent=True))
            elif kind == Kind.CALL:
                send(Reply(await function(*invocation.args, **invocation.kwargs)))
            else:
                async with function(*invocation.args, **invocation.kwargs):
                    send(Reply())
                    await asyncio.Future()
        except HullboxError as error:
            send(Reply(error=(type(error), error.args, vars(error))))
        except Exception as error:
            log.exception("Cannot %s for another front-end process", invocation.name)
            send(Reply(error=(RuntimeError, (repr(error),), {})))

    def _on_reply(self, key: tuple[int, int], reply: Reply) -> None:
        awaited = self._awaited.pop(key, None)
        if awaited and not awaited.done():
            awaited.set_result(reply)

    def _on_leave(self, sender: int) -> None:
        self.others = [number for number in self.others if number != sender]
        for key in [key for key in self._awaited if key[0] == sender]:
            self._on_reply(key, Reply(is_absent=True))
        for key in [key for key in self._holds if key[0] == sender]:
            self._holds.pop(key).cancel()
        if not self.others:
            self.is_alone.set()
