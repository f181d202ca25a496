"""E2B's protocol over bare HTTP, for what no SDK sends or shows."""

import base64
import contextlib
import json
import os
import socket
import ssl
import struct
import urllib.parse
from collections.abc import Iterable, Iterator

import httpx

from support.target import API_KEY, LIFETIME_SECONDS, URL, WAIT_SECONDS, labelled

TRUST = ssl.create_default_context()
STREAM = {"Content-Type": "application/connect+json", "Connect-Protocol-Version": "1"}
_END_OF_STREAM = 2

web = httpx.Client(base_url=URL, timeout=WAIT_SECONDS, verify=TRUST, headers={"Accept-Encoding": "identity"})
api = httpx.Client(base_url=URL, timeout=WAIT_SECONDS, verify=TRUST, headers={"X-API-Key": API_KEY})


def body(response: httpx.Response, status: int = 200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response: httpx.Response) -> int:
    """The status of a REST or file error, which must have the shape that clients parse."""
    assert response.status_code >= 400, response.text
    error = response.json()
    assert error["code"] == response.status_code
    assert isinstance(error["message"], str)
    return response.status_code


def rpc_refusal(response: httpx.Response) -> tuple[int, str]:
    assert response.status_code != 200, response.text
    return response.status_code, response.json()["code"]


def stream_refusal(response: httpx.Response) -> str:
    """The error code that ends a stream."""
    assert response.status_code == 200, response.text
    return list(messages([response.content]))[-1]["error"]["code"]


def frame(message: dict | bytes) -> bytes:
    payload = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", 0, len(payload)) + payload


def messages(chunks: Iterable[bytes]) -> Iterator[dict]:
    """Each message of a stream. The last is the end frame's."""
    buffer = b""
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= 5 and len(buffer) >= (end := 5 + int.from_bytes(buffer[1:5])):
            flags, payload, buffer = buffer[0], buffer[5:end], buffer[end:]
            assert flags in (0, _END_OF_STREAM)
            yield json.loads(payload)
            if flags == _END_OF_STREAM:
                return
    raise AssertionError("The stream stopped without an end frame")


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def bash(script: str, **config) -> dict:
    return {"cmd": "/bin/bash", "args": ["-c", script], **config}


class Process:
    """The events of a `Start` or `Connect` stream."""

    def __init__(self, stream: Iterator[dict]) -> None:
        self.stream = stream
        first = next(stream)
        assert "start" in first.get("event", {}), first
        self.pid = first["event"]["start"]["pid"]
        self.chunks: list[bytes] = []

    @property
    def output(self) -> bytes:
        return b"".join(self.chunks)

    def next_event(self) -> dict:
        message = next(self.stream)
        assert "event" in message, message
        self.chunks += map(base64.b64decode, message["event"].get("data", {}).values())
        return message["event"]

    def expect(self, output: bytes) -> None:
        while output not in self.output:
            assert "end" not in self.next_event(), self.output

    def finish(self) -> dict:
        """The end event with its defaults filled in. Nothing may follow it but a clean end of the stream."""
        while "end" not in (event := self.next_event()):
            pass
        assert ["error" in message or "event" in message for message in self.stream] == [False]
        return {"exitCode": 0, "exited": False} | event["end"]


class Box:
    """A sandbox."""

    def __init__(self, created: dict) -> None:
        self.created = created
        self.id = created["sandboxID"]
        self.token = created["envdAccessToken"]
        self.headers = self.routing(49983) | {"X-Access-Token": self.token}

    @classmethod
    def create(cls, *, metadata=None, **fields) -> "Box":
        request = {"templateID": "base", "timeout": LIFETIME_SECONDS, "secure": True, "metadata": labelled(metadata)}
        return cls(body(api.post("/sandboxes", json=request | fields), 201))

    def kill(self) -> None:
        api.delete(f"/sandboxes/{self.id}")

    def detail(self) -> dict:
        return body(api.get(f"/sandboxes/{self.id}"))

    def post(self, action: str, **fields) -> httpx.Response:
        """A REST action. Without fields it has no body, as from the older SDKs."""
        return api.post(f"/sandboxes/{self.id}/{action}", json=fields or None)

    def pause(self, **fields) -> None:
        response = self.post("pause", **fields)
        assert response.status_code == 204, response.text

    def __enter__(self) -> "Box":
        return self

    def __exit__(self, *_) -> None:
        self.kill()

    def routing(self, port: int) -> dict[str, str]:
        return routing(self.id, port)

    def host(self, port: int) -> str:
        return f"{port}-{self.id}.{self.created.get('domain') or os.environ['E2B_DOMAIN']}"

    def request(self, method: str, path: str, *, headers=None, **options) -> httpx.Response:
        return web.request(method, path, headers=self.headers | (headers or {}), **options)

    def call(self, method: str, message: dict, headers=None) -> httpx.Response:
        return self.request("POST", method, json=message, headers={"Connect-Protocol-Version": "1"} | (headers or {}))

    @contextlib.contextmanager
    def stream(self, method: str, message: dict, headers=None) -> Iterator[Iterator[dict]]:
        headers = self.headers | STREAM | (headers or {})
        with web.stream("POST", method, content=frame(message), headers=headers) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["Content-Type"] == STREAM["Content-Type"]
            yield messages(response.iter_raw())

    @contextlib.contextmanager
    def start(self, script: str, *, headers=None, envs=None, **fields) -> Iterator[Process]:
        message = {"process": bash(script, envs=envs or {}), **fields}
        with self.stream("/process.Process/Start", message, headers) as stream:
            yield Process(stream)

    def sh(self, script: str, envs=None) -> str:
        with self.start(script, envs=envs, stdin=False) as process:
            assert process.finish()["exitCode"] == 0, process.output
            return process.output.decode()


def routing(sandbox_id: str, port: int) -> dict[str, str]:
    return {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": str(port)}


@contextlib.contextmanager
def raw_request(method: str, target: str, headers: dict[str, str], origin: str = URL) -> Iterator[socket.socket]:
    """A connection on which only the head of a request has been sent."""
    address = urllib.parse.urlsplit(origin)
    secure = address.scheme == "https"
    connection = socket.create_connection((address.hostname, address.port or (443 if secure else 80)), WAIT_SECONDS)
    if secure:
        connection = TRUST.wrap_socket(connection, server_hostname=address.hostname)
    with connection:
        lines = [f"{name}: {value}\r\n" for name, value in ({"Host": address.netloc} | headers).items()]
        connection.sendall(f"{method} {target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())
        yield connection
