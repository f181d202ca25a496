"""Parses multipart/form-data into a stream of events, without spooling any part to memory or disk."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from hullbox.domain.errors import InvalidError

MAX_PART_HEADER_BYTES = 32 * 1024
_PARAMETER = re.compile(rb';\s*([\w*-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|([^;\s]*))', re.DOTALL)
# Browsers and HTTP libraries escape quotes and control characters like this, and leave `%` itself alone.
_ESCAPE = re.compile(rb'\\([\\"])|%(22|0[1-9A-F]|1[0-9A-F])')


@dataclass(frozen=True)
class PartStart:
    """Reports that a part begins. Its content follows as `bytes` events."""

    name: str
    filename: str | None
    """This is the name as the client sent it, with any directories."""


@dataclass(frozen=True)
class PartEnd:
    """Reports that all of a part's content has arrived."""


Event = PartStart | bytes | PartEnd


async def parse(content_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[Event]:
    """Yield a `PartStart`, the content and a `PartEnd` for each part of a body, as its chunks arrive."""
    _, options = parse_options_header(content_type)
    boundary = options.get(b"boundary")
    if not boundary:
        raise InvalidError("The multipart content type names no boundary")
    try:
        collector = _Collector(boundary)
        async for chunk in chunks:
            collector.parser.write(chunk)
            for event in collector.events:
                yield event
            collector.events.clear()
    except FormParserError as error:
        raise InvalidError(f"The multipart body is malformed: {error}") from None
    if not collector.is_complete:
        raise InvalidError("The multipart body ends before its closing boundary")


class _Collector:
    """Turns the callbacks of the library's parser into a list of events."""

    def __init__(self, boundary: bytes) -> None:
        self.events: list[Event] = []
        self.is_complete = False
        self._headers = bytearray()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": self._on_part_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
            max_header_size=MAX_PART_HEADER_BYTES,
        )

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    def _on_header_end(self) -> None:
        self._headers += b"\n"

    def _on_headers_finished(self) -> None:
        lines = bytes(self._headers).split(b"\n")
        self._headers.clear()
        disposition = next((line for line in lines if line.lower().startswith(b"content-disposition")), b"")
        # The library's own parser cuts a file name that looks like a Windows path.
        parameters = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(disposition)}
        name = _decode_name(parameters.get(b"name", b""))
        filename = _decode_name(parameters.get(b"filename", b""))
        self.events.append(PartStart(name, filename or None))

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.events.append(bytes(data[start:end]))

    def _on_part_end(self) -> None:
        self.events.append(PartEnd())

    def _on_end(self) -> None:
        self.is_complete = True


def _decode_name(raw: bytes) -> str:
    try:
        return _ESCAPE.sub(lambda match: match[1] or bytes.fromhex(match[2].decode()), raw).decode()
    except UnicodeDecodeError:
        raise InvalidError("A name in the multipart body is not UTF-8") from None
