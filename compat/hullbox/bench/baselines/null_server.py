"""Answers a create or an upload at once and does nothing else, on Hullbox's own HTTP server.

It is the baseline that shows what the SDK and HTTP cost by themselves. Run as a program, it prints its URL.
"""

import asyncio
import socket
import ssl

import uvloop
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from hullbox.web.serving.server import serving

_SANDBOX = {"sandboxID": "none", "templateID": "base", "clientID": "", "envdVersion": "0.6.4", "envdAccessToken": "-"}
_FILE = {"name": "none", "type": "file", "path": "/none"}


async def _answer(scope: Scope, receive: Receive, send: Send) -> None:
    async for _ in Request(scope, receive).stream():
        pass
    reply = JSONResponse([_FILE]) if scope["path"] == "/files" else JSONResponse(_SANDBOX, 201)
    await reply(scope, receive, send)


async def _serve() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with serving(_answer, [listener], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)):
            print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
            await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(_serve())
