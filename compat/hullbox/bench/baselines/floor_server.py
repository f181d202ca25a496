"""Answers every request at once on a plain Hypercorn server, with none of Hullbox's code.

Its CPU time for one request is the floor to which `cpu` compares the server's. Run as a program, it prints its URL and
its pid.
"""

import asyncio
import os
import socket
from typing import Any

import uvloop
from hypercorn.asyncio import serve
from hypercorn.config import Config


async def _answer(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        await send({"type": "http.response.body", "body": b"hi"})


async def _serve() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]} {os.getpid()}", flush=True)
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.loglevel = "WARNING"
    config.keep_alive_timeout = 3600
    config.keep_alive_max_requests = 2**31 - 1
    await serve(_answer, config, shutdown_trigger=asyncio.Event().wait)


if __name__ == "__main__":
    uvloop.run(_serve())
