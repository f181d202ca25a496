"""A server that speaks E2B's public API. These are the calls that its SDK makes, streamed."""

import base64
import json
import struct
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from hullbox.client.api import ApiClient
from hullbox.domain.errors import HostError

Json = dict[str, Any]
_ENVD_PORT = 49983
_ENVELOPE, _END_OF_STREAM = struct.Struct("!BI"), 2
_AS_ROOT = "Basic " + base64.b64encode(b"root:").decode()
_MAX_OUTPUT_BYTES = 1024 * 1024 * 1024


def list_sandboxes(server: ApiClient, metadata: dict[str, str]) -> Iterator[Json]:
    twice = ("=".join(quote(quote(text, safe=""), safe="") for text in pair) for pair in metadata.items())
    query: Json = {"metadata": "&".join(twice) or None, "state": "running,paused"}
    while True:
        with server.stream("GET", "/v2/sandboxes", query=query) as reply:
            page, query["nextToken"] = json.loads(reply.read()), reply.headers.get("x-next-token")
        yield from page
        if not query["nextToken"]:
            return


class Guest:
    def __init__(self, server: ApiClient, sandbox: Json) -> None:
        """Takes what the server says of one sandbox."""
        self._server = server
        host, sandbox_id = urlsplit(server.url).netloc, sandbox["sandboxID"]
        by_name = f"https://{_ENVD_PORT}-{sandbox_id}.{sandbox.get('domain') or host.removeprefix('api.')}"
        self._origin = by_name if host.startswith("api.") else server.url
        self._headers = {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": str(_ENVD_PORT)}
        if token := sandbox.get("envdAccessToken"):
            self._headers["X-Access-Token"] = token

    def read(self, path: str) -> Iterator[bytes]:
        query = {"path": path, "username": "root"}
        with self._server.stream("GET", "/files", query=query, headers=self._headers, origin=self._origin) as reply:
            yield from reply.iter_bytes()

    def run(self, script: str, *arguments: str) -> bytes:
        """As root. Returns its output."""
        process = {"cmd": "/bin/bash", "args": ["-c", script, "bash", *arguments], "cwd": "/"}
        message, output = (
            json.dumps({"process": process, "stdin": False}).encode(),
            {"stdout": bytearray(), "stderr": bytearray()},
        )
        own = {"Content-Type": "application/connect+json", "Authorization": _AS_ROOT, "Keepalive-Ping-Interval": "50"}
        options: Json = {"headers": self._headers | own, "origin": self._origin}
        content, end = _ENVELOPE.pack(0, len(message)) + message, None
        with self._server.stream("POST", "/process.Process/Start", content=content, **options) as reply:
            for event in _events(reply.iter_bytes()):
                end = event.get("end", end)
                for name, data in event.get("data", {}).items():
                    output[name] += base64.b64decode(data)
                    if len(output[name]) > _MAX_OUTPUT_BYTES:
                        raise HostError("The list of files is over 1 GiB. Name smaller directories.")
        if end is None or end.get("exitCode"):
            raise HostError(
                f"A command in the sandbox failed: {output['stderr'][-500:].decode(errors='replace').strip()}"
            )
        return bytes(output["stdout"])


def _events(pieces: Iterable[bytes]) -> Iterator[Json]:
    pending = b""
    for piece in pieces:
        pending += piece
        while len(pending) >= _ENVELOPE.size:
            flags, length = _ENVELOPE.unpack_from(pending)
            if len(pending) < (end := _ENVELOPE.size + length):
                break
            message, pending = json.loads(pending[_ENVELOPE.size : end]), pending[end:]
            if flags & _END_OF_STREAM and (error := message.get("error")):
                raise HostError(f"A command in the sandbox failed: {error.get('message')}")
            yield message.get("event", {})


def is_garbled(entry: Json) -> bool:
    return "\ufffd" in entry["name"]


class Volume:
    def __init__(self, server: ApiClient, volume_id: str) -> None:
        self._server = server
        self._path = f"/volumecontent/{volume_id}"
        token, domain = map(server.get(f"/volumes/{volume_id}").get, ("token", "domain"))
        origin = f"https://api.{domain}" if domain and urlsplit(server.url).netloc.startswith("api.") else server.url
        self._options: Json = {"headers": {"Authorization": f"Bearer {token}"}, "origin": origin}

    def walk(self) -> Iterator[Json]:
        """Each directory comes before what it holds."""
        pending = ["/"]
        while pending:
            folder = pending.pop()
            for entry in self._server.call("GET", f"{self._path}/dir", query={"path": folder}, **self._options):
                yield (entry := entry | {"path": f"{folder.rstrip('/')}/{entry['name']}"})
                pending += [entry["path"]] if entry["type"] == "directory" and not is_garbled(entry) else []

    def read(self, path: str) -> Iterator[bytes]:
        with self._server.stream("GET", f"{self._path}/file", query={"path": path}, **self._options) as reply:
            yield from reply.iter_bytes()

    def change(self, entry: Json) -> None:
        owned = {name: entry[name] for name in ("uid", "gid", "mode")}
        self._server.call("PATCH", f"{self._path}/path", owned, query={"path": entry["path"]}, **self._options)

    def put(self, entry: Json, content: Iterable[bytes] | None) -> None:
        """With no content, a directory."""
        query = {name: entry[name] for name in ("path", "uid", "gid", "mode")} | {"force": True}
        method, end = ("POST", "dir") if content is None else ("PUT", "file")
        self._server.call(method, f"{self._path}/{end}", query=query, content=content, **self._options)
