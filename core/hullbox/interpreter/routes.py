"""Serves the code interpreter's HTTP routes. Errors are plain text, as clients expect."""

import asyncio
import contextlib
import json
import os
import socket
import uuid
from typing import Any

from tornado import httpclient, httpserver, iostream, web

from hullbox.interpreter import languages, variables
from hullbox.interpreter.context import Cell, Context, RequestError
from hullbox.interpreter.lines import Line, encode

_VARIABLES_URL = "http://127.0.0.1:49983/envs"
_HOME = "/home/user"
_MAX_CONTEXTS = 64
_MAX_BODY_BYTES = 64 * 1024 * 1024
_KEEPALIVE_SECONDS = 5


class Interpreter:
    """Holds the sandbox's contexts, and remembers the sandbox's environment variables."""

    def __init__(self) -> None:
        self.contexts: dict[str, Context] = {}
        self._default_context_ids: dict[str, str] = {}
        self._sandbox_env: dict[str, str] = {}
        self._sandbox_env_host_name = ""
        """The variables were fetched under this name. A copy of the sandbox has a new name, and its own variables."""

    def add_context(self, language: str, cwd: str) -> Context:
        """Create a context and its working directory. Its kernel does not start yet."""
        if len(self.contexts) >= _MAX_CONTEXTS:
            raise RequestError(429, f"This sandbox has {_MAX_CONTEXTS} contexts already. Remove one.")
        cwd = os.path.join(_HOME, cwd)
        try:
            os.makedirs(cwd, exist_ok=True)
        except (OSError, ValueError) as error:
            raise RequestError(400, f"The context cannot work in {cwd!r}: {error}") from None
        context = Context(str(uuid.uuid4()), language, cwd)
        self.contexts[context.id] = context
        return context

    def find_context(self, context_id: str) -> Context:
        if context_id not in self.contexts:
            raise RequestError(404, f"Context {context_id} not found")
        return self.contexts[context_id]

    def default_context(self, language: str) -> Context:
        """Return the context for the cells of a language that name none. It is created if it is missing."""
        if self._default_context_ids.get(language) not in self.contexts:
            self._default_context_ids[language] = self.add_context(language, _HOME).id
        return self.contexts[self._default_context_ids[language]]

    async def sandbox_env(self, token: str | None) -> dict[str, str]:
        """Return the sandbox's variables, which the agent tells only to a caller with the sandbox's token."""
        host_name = socket.gethostname()
        if token and host_name != self._sandbox_env_host_name:
            with contextlib.suppress(httpclient.HTTPError, OSError):
                reply = await httpclient.AsyncHTTPClient().fetch(_VARIABLES_URL, headers={"X-Access-Token": token})
                self._sandbox_env = json.loads(reply.body)
                self._sandbox_env_host_name = host_name
        return self._sandbox_env


class _Handler(web.RequestHandler):  # type: ignore[misc]
    """Gives every route JSON bodies, and turns a RequestError into its status and message."""

    def initialize(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter

    def body_fields(self, **kinds: type) -> list[Any]:
        """Return the named fields of the JSON body. Each has the given type, or is None if it is missing."""
        try:
            body = dict(json.loads(self.request.body or b"{}"))
        except (ValueError, TypeError):
            raise RequestError(400, "The request body is not a JSON object") from None
        for name, kind in kinds.items():
            if not isinstance(body.get(name), kind | None):
                raise RequestError(400, f"{name} has the wrong type")
        return [body.get(name) for name in kinds]

    def reply(self, body: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(body))

    def write_error(self, status_code: int, **details: Any) -> None:
        _, error, _ = details.get("exc_info", (None, None, None))
        self.set_status(error.status if isinstance(error, RequestError) else status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error).encode(errors="replace"))


class _HealthHandler(_Handler):
    def get(self) -> None:
        self.reply("OK")


class _ExecuteHandler(_Handler):
    """Runs one cell, and streams its output as JSON lines."""

    cell: Cell | None = None

    async def post(self) -> None:
        code, context_id, language, env = self.body_fields(code=str, context_id=str, language=str, env_vars=dict)
        if code is None:
            raise RequestError(400, "code is missing")
        if context_id and language:
            raise RequestError(400, "Only one of context_id or language can be provided")
        for name, value in (env or {}).items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise RequestError(400, f"env_vars: {name!r} is not a name with a text as its value")
        if context_id:
            context = self.interpreter.find_context(context_id)
        else:
            context = self.interpreter.default_context(_installed_language(language))
        if env and context.language not in (*languages.BUILT_IN, *variables.LANGUAGES):
            raise RequestError(400, f"A cell in {context.language} cannot have env_vars of its own")

        self.cell = Cell(code, env or {})
        self.cell.sandbox_env = await self.interpreter.sandbox_env(self.request.headers.get("X-Access-Token"))
        self.set_header("Content-Type", "application/x-ndjson")
        await self._run_with_keepalives(context, self.cell)
        await self._send({"type": "end_of_execution"})

    async def _run_with_keepalives(self, context: Context, cell: Cell) -> None:
        """Run the cell in a task, which is awaited whatever happens, so that Tornado logs its failure."""
        task = asyncio.create_task(context.run(cell, self._send))
        try:
            while True:
                done, _ = await asyncio.wait([task], timeout=_KEEPALIVE_SECONDS)
                if done:
                    break
                await self._send({"type": "keepalive"})
        finally:
            await task

    async def _send(self, line: Line) -> None:
        if self.cell and not self.cell.is_abandoned:
            self.write(encode(line))
            with contextlib.suppress(iostream.StreamClosedError):
                await self.flush()

    def on_connection_close(self) -> None:
        if self.cell:
            self.cell.is_abandoned = True


class _ContextsHandler(_Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.interpreter.contexts.values()])

    async def post(self) -> None:
        language, cwd = self.body_fields(language=str, cwd=str)
        context = self.interpreter.add_context(_installed_language(language), cwd or _HOME)
        try:
            await context.restart()
        except RequestError:
            self.interpreter.contexts.pop(context.id, None)
            raise
        self.reply(context.describe())


class _ContextHandler(_Handler):
    async def delete(self, context_id: str) -> None:
        context = self.interpreter.find_context(context_id)
        del self.interpreter.contexts[context.id]
        await context.close()


class _RestartHandler(_Handler):
    async def post(self, context_id: str) -> None:
        await self.interpreter.find_context(context_id).restart()


def _installed_language(text: str | None) -> str:
    """Return the usual name of a request's language, or refuse one that has no kernel."""
    language = languages.canonical(text or "python")
    if languages.kernel_for(language) is None:
        raise RequestError(
            400,
            f"The language {language!r} is not installed. This sandbox has {', '.join(languages.installed())}. "
            "The full variant of code-interpreter-v1 has R and Java. To add another language, install its Jupyter "
            "kernel in a template that is built on this one.",
        )
    return language


def serve(interpreter: Interpreter, listener: socket.socket) -> None:
    """Answer requests from now on, in the running event loop."""
    routes = {
        "/health": _HealthHandler,
        "/execute": _ExecuteHandler,
        "/contexts": _ContextsHandler,
        "/contexts/([^/]+)": _ContextHandler,
        "/contexts/([^/]+)/restart": _RestartHandler,
    }
    application = web.Application([(path, handler, {"interpreter": interpreter}) for path, handler in routes.items()])
    httpserver.HTTPServer(application, max_body_size=_MAX_BODY_BYTES).add_socket(listener)
