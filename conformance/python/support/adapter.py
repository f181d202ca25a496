"""Lets one blocking case drive either the sync or the async SDK, and records which methods it calls."""

import asyncio
import functools
import inspect
import threading
from collections.abc import AsyncIterator

import e2b

from support import surface
from support.target import LIFETIME_SECONDS, PATIENCE, WAIT_SECONDS, labelled, wait_for

_SDK_DEFAULT_TIMEOUT = 60


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run. It has its own thread, so that handles read on between a case's calls."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Sdk:
    """One flavour of the SDK. `Sandbox` is its sandbox class."""

    def __init__(self, *, is_async: bool) -> None:
        self.is_async = is_async
        self.Sandbox = _Proxy(self, e2b.AsyncSandbox if is_async else e2b.Sandbox)
        self.Template = e2b.AsyncTemplate if is_async else e2b.Template
        self.Volume = e2b.AsyncVolume if is_async else e2b.Volume

    def create(self, *, metadata=None, **options):
        options = {"timeout": LIFETIME_SECONDS, "request_timeout": WAIT_SECONDS, **options}
        return self.Sandbox.create(metadata=labelled(metadata), **options)

    def call(self, function, *args, **kwargs):
        if not self.is_async:
            return self.wrap(function(*args, **kwargs))

        async def on_loop():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(on_loop(), _loop()).result()
        if isinstance(result, AsyncIterator):
            return iter(lambda: self.call(anext, result, None), None)
        return self.wrap(result)

    def wrap(self, value):
        if type(value) is list:
            return [self.wrap(each) for each in value]
        return _Proxy(self, value) if type(value) in surface.classes(self.is_async) else value


class _Proxy:
    def __init__(self, sdk: Sdk, subject) -> None:
        self._sdk = sdk
        self._subject = subject

    def __getattr__(self, name: str):
        owner = self._subject if isinstance(self._subject, type) else type(self._subject)
        value = getattr(self._subject, name)
        if not callable(value):
            surface.record(self._sdk.is_async, owner, name)
            return self._sdk.wrap(value)

        def method(*args, **kwargs):
            surface.record(self._sdk.is_async, owner, name)
            timeout = inspect.signature(value).parameters.get("timeout")
            if timeout and timeout.default == _SDK_DEFAULT_TIMEOUT:
                kwargs.setdefault("timeout", _SDK_DEFAULT_TIMEOUT * PATIENCE)
            return self._sdk.call(value, *args, **kwargs)

        return method

    def __iter__(self):
        return iter(self._subject)

    def __enter__(self):
        return self._sdk.call(self._subject.__aenter__ if self._sdk.is_async else self._subject.__enter__)

    def __exit__(self, *details):
        return self._sdk.call(self._subject.__aexit__ if self._sdk.is_async else self._subject.__exit__, *details)


class Output:
    """A running process's stdout or terminal. The sync SDK is read from, and the async SDK calls back."""

    def __init__(self, sdk: Sdk, start, *args, terminal: bool = False, **kwargs) -> None:
        self._is_async = sdk.is_async
        self._chunks = []
        if sdk.is_async:
            kwargs["on_data" if terminal else "on_stdout"] = self._chunks.append
        self.handle = start(*args, **kwargs)
        self.pid = self.handle.pid
        self._events = None if sdk.is_async else iter(self.handle)

    @property
    def text(self) -> str:
        raw = b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in list(self._chunks))
        return raw.decode(errors="replace")

    def expect(self, text: str) -> None:
        if self._is_async:
            wait_for(lambda: text in self.text or self.handle.exit_code is not None, repr(text))
        else:
            while text not in self.text and (event := next(self._events, None)):
                self._chunks.append(event[0] or event[2] or "")
        assert text in self.text
