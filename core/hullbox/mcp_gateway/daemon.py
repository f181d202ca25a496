"""Serves MCP's Streamable HTTP to the clients that have the token. `launcher` says how this process is started."""

import asyncio
import contextlib
import hmac
import json
import logging
import os
import socket

import uvicorn
from mcp import Client, MCPError
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hullbox.mcp_gateway import config, launcher
from hullbox.mcp_gateway import log as gateway_log
from hullbox.mcp_gateway.backend import Backend
from hullbox.mcp_gateway.command import load_catalog
from hullbox.mcp_gateway.router import Router

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 * 1024 * 1024
MAX_SESSIONS = 10_000
SESSION_IDLE_SECONDS = 24 * 3600


class RequireToken:
    """Answers 401 to every request that lacks the bearer token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = os.fsencode(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode("latin-1"), self._token):
                body = {"error": "invalid_token", "error_description": "Send the sandbox's MCP token as a bearer token"}
                await JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
                return
        await self._app(scope, receive, send)


def main() -> None:
    # The servers inherit this process's variables and must not get these two, nor the launcher's streams.
    token = os.environ.pop(launcher.TOKEN_VARIABLE)
    chosen = json.loads(os.environ.pop(launcher.CONFIG_VARIABLE))
    listener = socket.socket(fileno=os.dup(0))
    report_descriptor = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    gateway_log.configure()
    plan = config.plan(chosen, load_catalog())
    log.info("Starting with these servers: %s", ", ".join(server.key for server in plan.servers) or "none")
    for warning in plan.warnings:
        log.warning("%s", warning)
    asyncio.run(_serve(plan, token, listener, report_descriptor))


def warm_up() -> None:
    """Do the work that the libraries leave until their first use, so that a preloaded process has it done."""

    async def list_tools() -> None:
        for mode in ("legacy", "auto"):
            async with Client(Router([]).as_server(), mode=mode) as client:
                await client.list_tools()

    _http_server(Router([]), "").config.load()
    asyncio.run(list_tools())


async def _serve(plan: config.Plan, token: str, listener: socket.socket, report_descriptor: int) -> None:
    backends = [Backend(server) for server in plan.servers]
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_start_and_report(backends, report_descriptor))
        # This ends the process at SIGTERM. Each server then finds its input closed, which tells it to end too.
        await _http_server(Router(backends), token).serve([listener])


async def _start_and_report(backends: list[Backend], descriptor: int) -> None:
    failure = ""
    try:
        await asyncio.gather(*(backend.client() for backend in backends))
    except MCPError as error:
        failure = error.message
    with contextlib.suppress(BrokenPipeError), os.fdopen(descriptor, "w") as launcher_pipe:  # It may have given up.
        print(json.dumps(failure), file=launcher_pipe)


def _http_server(router: Router, token: str) -> uvicorn.Server:
    # With a loopback address as `host`, the library would refuse the sandbox's own host name.
    app = router.as_server().streamable_http_app(
        host="0.0.0.0",
        max_request_body_size=MAX_REQUEST_BYTES,
        max_sessions=MAX_SESSIONS,
        session_idle_timeout=SESSION_IDLE_SECONDS,
    )
    # Any page may call, since only the token grants access, and a browser never adds that by itself.
    outer_app = CORSMiddleware(
        RequireToken(app, token),
        allow_origins=["*"],
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id"],
    )
    settings = uvicorn.Config(
        outer_app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1, timeout_keep_alive=600
    )
    return uvicorn.Server(settings)
