"""Reads a stream of server-sent events, and resumes it where it left off if the connection breaks."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hullbox.client.api import RECONNECT_SECONDS, RETRY_DELAY_SECONDS, ApiClient, ApiError, Json, NoServerError

WAITING = "waiting"
"""The client makes up an event of this name when the stream's sandbox is paused or suspended."""
_MAX_SILENCE_SECONDS = 60
_SANDBOX_NOT_RUNNING = 409


@dataclass(frozen=True)
class Event:
    """Holds one server-sent event, with its data parsed as JSON."""

    name: str
    data: Json


def follow_events(client: ApiClient, path: str, **query: object) -> Iterator[Event]:
    """Yield a stream's events until the caller stops reading.

    This waits up to RECONNECT_SECONDS for a server that is restarting. For a sandbox that is not running, it yields one
    WAITING event and then waits without limit.
    """
    last_event_id = ""
    failing_since: float | None = None
    is_waiting = False
    while True:
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        try:
            with client.stream(
                "GET", path, query=query, headers=headers, timeout_seconds=_MAX_SILENCE_SECONDS
            ) as reply:
                for fields in _parse_messages(reply.iter_bytes()):
                    last_event_id = fields.get("id", last_event_id)
                    failing_since = None
                    is_waiting = False
                    # A message with no event only keeps the connection alive. After "interrupted" we connect again.
                    name = fields.get("event")
                    if name and name != "interrupted":
                        yield Event(name, json.loads(fields["data"]))
        except (NoServerError, ApiError) as error:
            if isinstance(error, ApiError) and error.status == _SANDBOX_NOT_RUNNING:
                failing_since = None
                if not is_waiting:
                    yield Event(WAITING, {})
                is_waiting = True
            elif isinstance(error, ApiError) and error.status < 500:
                raise
            elif failing_since is None:
                failing_since = time.monotonic()
            elif time.monotonic() - failing_since > RECONNECT_SECONDS:
                raise
        time.sleep(RETRY_DELAY_SECONDS)


def _parse_messages(chunks: Iterable[bytes]) -> Iterator[dict[str, str]]:
    """Yield the fields of each complete message. Only a line feed ends a line, whatever else a guest has printed."""
    pending = b""
    for chunk in chunks:
        *messages, pending = (pending + chunk).split(b"\n\n")
        for message in messages:
            fields = {}
            for line in message.decode().split("\n"):
                name, _, value = line.partition(": ")
                fields[name] = value
            yield fields
