"""Calls E2B's public API, on hosted E2B or on Hullbox. These are the calls that its SDK makes, but they stream."""

import base64
import json
import struct
from collections.abc import Iterable, Iterator
from urllib.parse import quote, urlsplit

from hullbox.client.api import ApiClient, Json
from hullbox.domain.errors import HostError

CONCURRENT_TRANSFERS = 8
"""A migration transfers this many files at a time."""
_ENVD_PORT = 49983
_ROOT_AUTHORIZATION = "Basic " + base64.b64encode(b"root:").decode()
_MAX_OUTPUT_BYTES = 1024 * 1024 * 1024
_ENVELOPE = struct.Struct("!BI")
"""In the Connect protocol, each message of a stream follows its flags and its length."""
_END_OF_STREAM_FLAG = 2


def list_sandboxes(server: ApiClient, metadata: dict[str, str]) -> Iterator[Json]:
    """Yield the running and paused sandboxes that have these entries in their metadata."""
    metadata_filter = "&".join(f"{_quote_twice(name)}={_quote_twice(value)}" for name, value in metadata.items())
    query = {"metadata": metadata_filter or None, "state": "running,paused"}
    while True:
        with server.stream("GET", "/v2/sandboxes", query=query) as reply:
            page = json.loads(reply.read())
            query["nextToken"] = reply.headers.get("x-next-token")
        yield from page
        if not query["nextToken"]:
            return


def _quote_twice(text: str) -> str:
    """Quote a name or a value for the metadata filter, as E2B's SDK does."""
    return quote(quote(text, safe=""), safe="")


class Guest:
    """Reads files and runs scripts in one sandbox, as root. `sandbox` is the server's description of it."""

    def __init__(self, server: ApiClient, sandbox: Json) -> None:
        self._server = server
        sandbox_id = sandbox["sandboxID"]
        api_host = urlsplit(server.url).netloc
        # Hosted E2B has its API at api.DOMAIN, and gives each sandbox a host name of its own.
        if api_host.startswith("api."):
            domain = sandbox.get("domain") or api_host.removeprefix("api.")
            self._origin = f"https://{_ENVD_PORT}-{sandbox_id}.{domain}"
        else:
            self._origin = server.url
        self._headers = {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": str(_ENVD_PORT)}
        if token := sandbox.get("envdAccessToken"):
            self._headers["X-Access-Token"] = token

    def read(self, path: str) -> Iterator[bytes]:
        query = {"path": path, "username": "root"}
        with self._server.stream("GET", "/files", query=query, headers=self._headers, origin=self._origin) as reply:
            yield from reply.iter_bytes()

    def run(self, script: str, *arguments: str) -> bytes:
        """Run a bash script, and return its standard output. Raise if it fails."""
        process = {"cmd": "/bin/bash", "args": ["-c", script, "bash", *arguments], "cwd": "/"}
        message = json.dumps({"process": process, "stdin": False}).encode()
        content = _ENVELOPE.pack(0, len(message)) + message
        headers = self._headers | {
            "Content-Type": "application/connect+json",
            "Authorization": _ROOT_AUTHORIZATION,
            "Keepalive-Ping-Interval": "50",
        }
        output = {"stdout": bytearray(), "stderr": bytearray()}
        end_event = None
        with self._server.stream(
            "POST", "/process.Process/Start", content=content, headers=headers, origin=self._origin
        ) as reply:
            for event in _parse_process_events(reply.iter_bytes()):
                end_event = event.get("end", end_event)
                for stream, data in event.get("data", {}).items():
                    output[stream] += base64.b64decode(data)
                    if len(output[stream]) > _MAX_OUTPUT_BYTES:
                        raise HostError("The list of files is over 1 GiB. Name smaller directories.")
        if end_event is None or end_event.get("exitCode"):
            reason = output["stderr"][-500:].decode(errors="replace").strip()
            raise HostError(f"A command in the sandbox failed: {reason}")
        return bytes(output["stdout"])


def _parse_process_events(chunks: Iterable[bytes]) -> Iterator[Json]:
    pending = b""
    for chunk in chunks:
        pending += chunk
        while len(pending) >= _ENVELOPE.size:
            flags, length = _ENVELOPE.unpack_from(pending)
            end = _ENVELOPE.size + length
            if len(pending) < end:
                break
            message = json.loads(pending[_ENVELOPE.size : end])
            pending = pending[end:]
            if flags & _END_OF_STREAM_FLAG and message.get("error"):
                raise HostError(f"A command in the sandbox failed: {message['error'].get('message')}")
            yield message.get("event", {})


class Volume:
    """Reads and writes the content of one volume. An entry is the server's description of a file or a directory."""

    def __init__(self, server: ApiClient, volume_id: str) -> None:
        self._server = server
        self._route = f"/volumecontent/{volume_id}"
        volume = server.get(f"/volumes/{volume_id}")
        is_hosted = urlsplit(server.url).netloc.startswith("api.")
        origin = f"https://api.{volume['domain']}" if is_hosted and volume.get("domain") else server.url
        self._options: Json = {"headers": {"Authorization": f"Bearer {volume.get('token')}"}, "origin": origin}

    def walk(self) -> Iterator[Json]:
        """Yield every entry with its whole path. Each directory comes before what it holds."""
        pending = ["/"]
        while pending:
            directory = pending.pop()
            for entry in self._server.call("GET", f"{self._route}/dir", query={"path": directory}, **self._options):
                path = f"{directory.rstrip('/')}/{entry['name']}"
                yield entry | {"path": path}
                if entry["type"] == "directory" and has_utf8_name(entry):
                    pending.append(path)

    def read(self, path: str) -> Iterator[bytes]:
        with self._server.stream("GET", f"{self._route}/file", query={"path": path}, **self._options) as reply:
            yield from reply.iter_bytes()

    def write_file(self, entry: Json, content: Iterable[bytes]) -> None:
        self._server.call("PUT", f"{self._route}/file", query=_creation_query(entry), content=content, **self._options)

    def make_directory(self, entry: Json) -> None:
        self._server.call("POST", f"{self._route}/dir", query=_creation_query(entry), **self._options)

    def set_owner_and_mode(self, entry: Json) -> None:
        body = {name: entry[name] for name in ("uid", "gid", "mode")}
        self._server.call("PATCH", f"{self._route}/path", body, query={"path": entry["path"]}, **self._options)


def has_utf8_name(entry: Json) -> bool:
    """Say whether the API can be asked for a volume's entry. It shows other bytes as the replacement character."""
    return "\ufffd" not in entry["name"]


def _creation_query(entry: Json) -> Json:
    return {name: entry[name] for name in ("path", "uid", "gid", "mode")} | {"force": True}
