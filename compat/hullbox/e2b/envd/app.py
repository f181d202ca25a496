"""Routes an envd request, once its sandbox is known."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from hullbox.e2b.envd import call
from hullbox.e2b.envd.access import authorise
from hullbox.e2b.envd.download import Download
from hullbox.e2b.envd.filesystem import FilesystemService
from hullbox.e2b.envd.process import ProcessService
from hullbox.e2b.envd.upload import upload
from hullbox.e2b.errors import no_route
from hullbox.e2b.generated.filesystem_connect import FilesystemASGIApplication
from hullbox.e2b.generated.process_connect import ProcessASGIApplication
from hullbox.engine.engine import Engine
from hullbox.web import request_tracking

# Input for a process travels as base64 in one message.
MAX_RPC_BYTES = 32 * 1024 * 1024
_START = "/process.Process/Start"
_DEADLINE_GRACE_MS = 10_000
_MIB = 1024 * 1024


class Envd:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        processes = ProcessASGIApplication(ProcessService(), read_max_bytes=MAX_RPC_BYTES, compressions=())
        filesystem = FilesystemASGIApplication(FilesystemService(), read_max_bytes=MAX_RPC_BYTES, compressions=())
        routes = [
            *(
                Route(f"{app.path}/{method.name}", app, methods=["POST"])
                for app, service in ((processes, ProcessService), (filesystem, FilesystemService))
                for method in service.desc().methods
            ),
            Route("/files", Download(), methods=["GET"]),
            Route("/files", upload, methods=["POST"]),
            Route("/health", self._health),
            Route("/envs", self._envs),
            Route("/metrics", self._metrics),
        ]
        self._router = Router(routes, redirect_slashes=False, default=no_route)

    async def __call__(self, sandbox_id: str | None, scope: Scope, receive: Receive, send: Send) -> None:
        sandbox, proved = await authorise(self._engine.sandboxes, sandbox_id, Request(scope))
        request_tracking.note(sandbox_id=sandbox.id)
        if not proved:
            # Only /health gets here. It may not wake the sandbox, or keep it awake.
            await Response(status_code=204)(scope, receive, send)
            return
        if not sandbox.is_running:
            sandbox = await self._engine.sandboxes.wake_for_use(sandbox.id)
        this = call.Call(sandbox, self._engine.guests.agent(sandbox.id, wake=True), Headers(raw=list(scope["headers"])))
        if scope["path"] == _START:
            # The agent enforces this deadline, so that the process is dead before the client hears of it.
            # connectrpc's own remains as a backstop.
            del (rewritten := MutableHeaders(scope=scope))["connect-timeout-ms"]
            if this.timeout_ms:
                rewritten["connect-timeout-ms"] = str(min(this.timeout_ms + _DEADLINE_GRACE_MS, 10**10 - 1))
        token = call.current.set(this)
        try:
            await self._router(scope, receive, send)
        finally:
            call.current.reset(token)

    async def _health(self, request: Request) -> Response:
        await call.current.get().agent.hello()
        return Response(status_code=204)

    async def _envs(self, request: Request) -> Response:
        return JSONResponse(self._engine.sandboxes.env_of(call.current.get().sandbox))

    async def _metrics(self, request: Request) -> Response:
        this = call.current.get()
        sample = await this.agent.history.sample_now()
        return JSONResponse(
            {
                "ts": int(sample.unix_seconds),
                "cpu_count": this.sandbox.machine.size.vcpus,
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
