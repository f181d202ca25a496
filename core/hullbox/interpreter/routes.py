"""The HTTP routes on port 49999. Errors are plain text, as clients expect."""

import asyncio
import contextlib
import json
import os
import socket
import uuid
from typing import Any

from tornado import httpclient, httpserver, iostream, web

from hullbox.interpreter import languages, variables
from hullbox.interpreter.context import Cell, Context, RefusalError
from hullbox.interpreter.lines import Line, encode

_VARIABLES_URL = "http://127.0.0.1:49983/envs"
_HOME = "/home/user"
_MAX_CONTEXTS = 64
_MAX_BODY_BYTES = 64 * 1024 * 1024
_KEEPALIVE_SECONDS = 5


class Interpreter:
    def __init__(self) -> None:
        self.contexts: dict[str, Context] = {}
        self._defaults: dict[str, str] = {}
        self._variables: tuple[str, dict[str, str]] = ("", {})
        """With the name of the sandbox that they are from. A copy has a new name, and its own."""

    def add(self, language: str, cwd: str) -> Context:
        if len(self.contexts) >= _MAX_CONTEXTS:
            raise RefusalError(429, f"This sandbox has {_MAX_CONTEXTS} contexts already. Remove one.")
        try:
            os.makedirs(cwd := os.path.join(_HOME, cwd), exist_ok=True)
        except (OSError, ValueError) as error:
            raise RefusalError(400, f"The context cannot work in {cwd!r}: {error}") from None
        context = Context(str(uuid.uuid4()), language, cwd)
        self.contexts[context.id] = context
        return context

    def find(self, context_id: str) -> Context:
        if context_id not in self.contexts:
            raise RefusalError(404, f"Context {context_id} not found")
        return self.contexts[context_id]

    def default(self, language: str) -> Context:
        if self._defaults.get(language) not in self.contexts:
            self._defaults[language] = self.add(language, _HOME).id
        return self.contexts[self._defaults[language]]

    async def variables(self, token: str | None) -> dict[str, str]:
        """The sandbox's own, which the agent tells only to a caller with the sandbox's token."""
        if self._variables[0] != (name := socket.gethostname()) and token:
            with contextlib.suppress(httpclient.HTTPError, OSError):
                reply = await httpclient.AsyncHTTPClient().fetch(_VARIABLES_URL, headers={"X-Access-Token": token})
                self._variables = name, json.loads(reply.body)
        return self._variables[1]


class _Handler(web.RequestHandler):  # type: ignore[misc]
    def initialize(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter

    def fields(self, **kinds: type) -> list[Any]:
        try:
            body = dict(json.loads(self.request.body or b"{}"))
        except (ValueError, TypeError):
            raise RefusalError(400, "The request body is not a JSON object") from None
        for name, kind in kinds.items():
            if not isinstance(body.get(name), kind | None):
                raise RefusalError(400, f"{name} has the wrong type")
        return [body.get(name) for name in kinds]

    def reply(self, body: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(body))

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        self.set_status(error.status if isinstance(error, RefusalError) else status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error).encode(errors="replace"))


class _Health(_Handler):
    def get(self) -> None:
        self.reply("OK")


class _Execute(_Handler):
    cell: Cell | None = None

    async def post(self) -> None:
        code, context_id, language, env = self.fields(code=str, context_id=str, language=str, env_vars=dict)
        if code is None:
            raise RefusalError(400, "code is missing")
        if context_id and language:
            raise RefusalError(400, "Only one of context_id or language can be provided")
        for name, value in (env or {}).items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise RefusalError(400, f"env_vars: {name!r} is not a name with a text as its value")
        interpreter = self.interpreter
        context = interpreter.find(context_id) if context_id else interpreter.default(_language(language))
        if env and context.language not in (*languages.OWN, *variables.LANGUAGES):
            raise RefusalError(400, f"A cell in {context.language} cannot have env_vars of its own")
        self.cell = cell = Cell(code, env or {})
        cell.sandbox_env = await interpreter.variables(self.request.headers.get("X-Access-Token"))
        self.set_header("Content-Type", "application/x-ndjson")
        running = asyncio.create_task(context.run(cell, self._send))
        while not (await asyncio.wait([running], timeout=_KEEPALIVE_SECONDS))[0]:
            await self._send({"type": "keepalive"})
        running.result()
        await self._send({"type": "end_of_execution"})

    async def _send(self, line: Line) -> None:
        if self.cell and not self.cell.is_abandoned:
            self.write(encode(line))
            with contextlib.suppress(iostream.StreamClosedError):
                await self.flush()

    def on_connection_close(self) -> None:
        if self.cell:
            self.cell.is_abandoned = True


class _Contexts(_Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.interpreter.contexts.values()])

    async def post(self) -> None:
        language, cwd = self.fields(language=str, cwd=str)
        context = self.interpreter.add(_language(language), cwd or _HOME)
        try:
            await context.restart()
        except RefusalError:
            self.interpreter.contexts.pop(context.id, None)
            raise
        self.reply(context.describe())


class _Context(_Handler):
    async def delete(self, context_id: str) -> None:
        await self.interpreter.contexts.pop(self.interpreter.find(context_id).id).close()


class _Restart(_Handler):
    async def post(self, context_id: str) -> None:
        await self.interpreter.find(context_id).restart()


def _language(text: str | None) -> str:
    if languages.kernel_for(language := languages.canonical(text or "python")) is None:
        raise RefusalError(
            400,
            f"The language {language!r} is not installed. This sandbox has {', '.join(languages.installed())}. "
            "The full variant of code-interpreter-v1 has R and Java. To add another language, install its Jupyter "
            "kernel in a template that is built on this one.",
        )
    return language


def serve(interpreter: Interpreter, listener: socket.socket) -> None:
    """Answer requests from now on, in the running event loop."""
    routes = {
        "/health": _Health,
        "/execute": _Execute,
        "/contexts": _Contexts,
        "/contexts/([^/]+)": _Context,
        "/contexts/([^/]+)/restart": _Restart,
    }
    application = web.Application([(path, handler, {"interpreter": interpreter}) for path, handler in routes.items()])
    httpserver.HTTPServer(application, max_body_size=_MAX_BODY_BYTES).add_socket(listener)
