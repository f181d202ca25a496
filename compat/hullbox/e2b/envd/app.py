"""Authorises an envd request, wakes its sandbox, and routes it to its handler."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from hullbox.e2b.envd.access import authorise
from hullbox.e2b.envd.call import Call, current_call
from hullbox.e2b.envd.compose import compose_files
from hullbox.e2b.envd.download import Download
from hullbox.e2b.envd.filesystem import FilesystemService
from hullbox.e2b.envd.long_replies import CODECS
from hullbox.e2b.envd.process import ProcessService
from hullbox.e2b.envd.signed_urls import SignerSearch
from hullbox.e2b.envd.upload import upload
from hullbox.e2b.errors import no_route
from hullbox.e2b.generated.filesystem_connect import FilesystemASGIApplication
from hullbox.e2b.generated.process_connect import ProcessASGIApplication
from hullbox.engine.engine import Engine
from hullbox.web.rights.checks import keyless
from hullbox.web.serving import request_tracking

# Input for a process travels as base64 in one message.
MAX_RPC_BYTES = 32 * 1024 * 1024
_START_PATH = "/process.Process/Start"
_DEADLINE_GRACE_MS = 10_000
_MAX_CONNECT_TIMEOUT_MS = 10**10 - 1
_MIB = 1024 * 1024


class EnvdApp:
    """Answers envd's routes for every sandbox. It is called as an ASGI application is, after the sandbox's id."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._signers = SignerSearch(engine.sandboxes)
        routes = [
            *_rpc_routes(engine),
            Route("/files", Download(), methods=["GET"]),
            Route("/files", upload, methods=["POST"]),
            Route("/files/compose", compose_files, methods=["POST"]),
            Route("/health", self._health),
            Route("/envs", self._envs),
            Route("/metrics", self._metrics),
        ]
        self.router = Router(keyless(routes), redirect_slashes=False, default=no_route)

    async def __call__(self, sandbox_id: str | None, scope: Scope, receive: Receive, send: Send) -> None:
        sandbox, is_authenticated = await authorise(self._engine.sandboxes, self._signers, sandbox_id, Request(scope))
        request_tracking.add_log_fields(sandbox_id=sandbox.id)
        if not is_authenticated:
            # Only /health gets here. It may not wake the sandbox, or keep it awake.
            await Response(status_code=204)(scope, receive, send)
            return
        if not sandbox.is_running:
            sandbox = await self._engine.sandboxes.wake_for_use(sandbox.id)
        agent = self._engine.guests.agent(sandbox.id, wake=True)
        # The call has a copy of the headers, so that it keeps the client's own deadline.
        call = Call(sandbox, agent, Headers(raw=list(scope["headers"])), self._engine.recorder)
        if scope["path"] == _START_PATH:
            _postpone_rpc_deadline(scope, call.timeout_ms)
        token = current_call.set(call)
        try:
            await self.router(scope, receive, send)
        finally:
            current_call.reset(token)

    async def _health(self, request: Request) -> Response:
        await current_call.get().agent.hello()
        return Response(status_code=204)

    async def _envs(self, request: Request) -> Response:
        return JSONResponse(self._engine.sandboxes.env_of(current_call.get().sandbox))

    async def _metrics(self, request: Request) -> Response:
        call = current_call.get()
        sample = await call.agent.history.sample_now()
        return JSONResponse(
            {
                "ts": int(sample.unix_seconds),
                "cpu_count": call.sandbox.machine.size.vcpus,
                "cpu_used_pct": sample.cpu_percent,
                "mem_total": sample.memory_total,
                "mem_used": sample.memory_used,
                "mem_cache": sample.memory_cache,
                "mem_total_mib": sample.memory_total // _MIB,
                "mem_used_mib": sample.memory_used // _MIB,
                "disk_used": sample.disk_used,
                "disk_total": sample.disk_total,
            }
        )


def _rpc_routes(engine: Engine) -> list[Route]:
    """Give each method of the two Connect services a route of its own, so that logs and metrics name it."""
    processes = ProcessService(engine.sandboxes, engine.checkpoints)
    process_app = ProcessASGIApplication(processes, read_max_bytes=MAX_RPC_BYTES, compressions=())
    filesystem_app = FilesystemASGIApplication(
        FilesystemService(), read_max_bytes=MAX_RPC_BYTES, compressions=(), codecs=CODECS
    )
    routes = []
    for app, service in ((process_app, ProcessService), (filesystem_app, FilesystemService)):
        for method in service.desc().methods:
            routes.append(Route(f"{app.path}/{method.name}", app, methods=["POST"]))
    return routes


def _postpone_rpc_deadline(scope: Scope, timeout_ms: int | None) -> None:
    """Make connectrpc's deadline for a command later than the client's.

    The agent enforces the client's deadline, so that the process is dead before the client hears of it. connectrpc's
    own remains in case the agent does not answer.
    """
    headers = MutableHeaders(scope=scope)
    del headers["connect-timeout-ms"]
    if timeout_ms:
        headers["connect-timeout-ms"] = str(min(timeout_ms + _DEADLINE_GRACE_MS, _MAX_CONNECT_TIMEOUT_MS))
