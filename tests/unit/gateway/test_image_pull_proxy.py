"""An image pull reaches a private address only if the operator has named that registry."""

import asyncio
from contextlib import closing
from functools import partial

import pytest

from hullbox.config.settings import Settings
from hullbox.gateway.image_pull_proxy import ImagePullProxy


async def pull_through_proxy(request, *, is_registry_allowed):
    """Send a request to a registry on loopback that echoes what it gets, and return what comes back."""

    async def echo(reader, writer):
        with closing(writer):
            writer.write(await reader.read())

    with closing(await asyncio.start_server(echo, "127.0.0.1", 0)) as registry:
        address = f"127.0.0.1:{registry.sockets[0].getsockname()[1]}"
        proxy = ImagePullProxy(Settings(registry_allow=[f"http://{address}"] if is_registry_allowed else []))
        with closing(await asyncio.start_server(partial(proxy.serve, ""), "127.0.0.1", 0)) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            with closing(writer):
                writer.write(request.format(address).encode())
                writer.write_eof()
                return await reader.read()


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("CONNECT {} HTTP/1.1\r\n\r\nhello", b"HTTP/1.1 200 OK\r\n\r\nhello"),
        ("GET http://{}/v2/ HTTP/1.1\r\nA: b\r\n\r\n", b"GET /v2/ HTTP/1.1\r\nConnection: close\r\nA: b\r\n\r\n"),
    ],
    ids=["tunnel", "plain HTTP"],
)
def test_a_named_registry_is_reached(request_text, expected):
    assert asyncio.run(pull_through_proxy(request_text, is_registry_allowed=True)) == expected


def test_another_private_registry_is_refused_with_the_reason(capsys):
    assert asyncio.run(pull_through_proxy("CONNECT {} HTTP/1.1\r\n\r\nhello", is_registry_allowed=False)) == b""
    assert capsys.readouterr().out.endswith(". HULLBOX_REGISTRY_ALLOW allows a registry.\n")
