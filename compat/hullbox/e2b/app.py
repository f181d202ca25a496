"""The ASGI application for everything that E2B clients send."""

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from hullbox.domain.errors import InvalidError, SandboxNotFoundError
from hullbox.e2b import errors
from hullbox.e2b.dispatch import ToEnvd, ToPort, ToRest, dispatch
from hullbox.e2b.envd.app import Envd
from hullbox.e2b.rest import Rest
from hullbox.engine.engine import Engine


class E2bApp:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._rest = Rest(engine, domain).router
        self._envd = Envd(engine)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def tracked_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        scope["app"] = self  # Makes Starlette's routers raise their 405, instead of sending plain text.
        target: ToRest | ToEnvd | ToPort = ToRest()
        try:
            match target := dispatch(scope["path"], Headers(scope=scope)):
                case ToRest():
                    await self._rest(scope, receive, tracked_send)
                case ToEnvd(sandbox_id):
                    await self._envd(sandbox_id, scope, receive, tracked_send)
                case ToPort():
                    raise InvalidError("This server does not forward to a sandbox's ports")
        except Exception as error:
            if isinstance(error, SandboxNotFoundError) and not isinstance(target, ToRest):
                response = errors.sandbox_gone(error.sandbox_id)
            elif isinstance(error, ClientDisconnect):
                response = errors.http_error(InvalidError("The request was cut short"))
            else:
                response = errors.http_error(error)
            # Once a reply has begun, leaving it unfinished is the only way to tell the client.
            if not started:
                await response(scope, receive, send)
