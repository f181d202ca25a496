"""Reads the name and the protocols that a client asks for from its first bytes. Free of I/O."""

import re
from dataclasses import dataclass

MAX_BYTES = 64 * 1024
_HANDSHAKE, _CLIENT_HELLO = 22, 1
_SERVER_NAME, _ALPN = 0, 16
_MAX_RECORD_BYTES = 16 * 1024
_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]{0,19} [^\r\n]* HTTP/1\.[01]\r?\n")
_UNFINISHED_LINE = re.compile(rb"([A-Z][A-Z-]{0,19}( [ -~\x80-\xff]*\r?)?)?")
# Spaces and the port are taken off afterwards, since a pattern for them would backtrack.
_HOST = re.compile(rb"\nhost:([^\r\n]*)", re.IGNORECASE)


class IncompleteError(Exception):
    """More bytes are needed."""


class MalformedError(Exception):
    pass


@dataclass(frozen=True)
class Hello:
    is_recognised: bool = True
    """False if the bytes are of some other protocol."""
    name: str | None = None
    """As it was sent."""
    protocols: tuple[bytes, ...] = ()


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def __bool__(self) -> bool:
        return self._position < len(self._data)

    def take(self, count: int) -> bytes:
        self._position += count
        if self._position > len(self._data):
            raise MalformedError("its TLS hello has a field that is cut short")
        return self._data[self._position - count : self._position]

    def vector(self, length_bytes: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def parse_tls(data: bytes) -> Hello:
    """With an encrypted hello, the name is the outer one."""
    if data[:1] not in (b"", bytes([_HANDSHAKE])):
        return Hello(is_recognised=False)
    hello = _Reader(_handshake(data))
    hello.take(2 + 32)
    for length_bytes in (1, 2, 1):  # The session id, the ciphers and the compressions.
        hello.vector(length_bytes)
    extensions, found = _Reader(hello.vector(2) if hello else b""), {}
    while extensions:
        if (kind := int.from_bytes(extensions.take(2))) in found:
            raise MalformedError("its TLS hello repeats an extension")
        found[kind] = extensions.vector(2)
    if hello:
        raise MalformedError("its TLS hello has bytes after its end")
    name, protocols = None, []
    if _SERVER_NAME in found:
        names = _Reader((extension := _Reader(found[_SERVER_NAME])).vector(2))
        kind, name = names.take(1)[0], names.vector(2).decode("latin-1")
        if kind or names or extension:
            raise MalformedError("its TLS hello does not name exactly one host")
    offered = _Reader(_Reader(found[_ALPN]).vector(2) if _ALPN in found else b"")
    while offered:
        protocols.append(offered.vector(1))
    return Hello(name=name, protocols=tuple(protocols))


def _handshake(data: bytes) -> bytes:
    """The body of the first handshake message, which may be spread over many records."""
    message, position = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        if len(header := data[position : position + 5]) < 5:
            raise IncompleteError
        length = int.from_bytes(header[3:])
        if header[0] != _HANDSHAKE or not 0 < length <= _MAX_RECORD_BYTES:
            raise MalformedError("its TLS hello is not in handshake records")
        if (position := position + 5 + length) > len(data):
            raise IncompleteError
        message += data[position - length : position]
        if message[0] != _CLIENT_HELLO:
            raise MalformedError("its first TLS message is not a hello")
    return bytes(message[4 : 4 + int.from_bytes(message[1:4])])


def parse_http(data: bytes) -> Hello:
    """Only a first look, to choose between a tunnel and `http1`, which is strict."""
    if not _REQUEST_LINE.match(data):
        if _UNFINISHED_LINE.fullmatch(data):
            raise IncompleteError
        return Hello(is_recognised=False)
    if not (end := re.search(rb"\n\r?\n", data)):
        raise IncompleteError
    if not (host := _HOST.search(data, 0, end.end())):
        return Hello()
    return Hello(name=re.sub(rb":[0-9]*\Z", b"", host[1].strip(b" \t")).decode("latin-1"))
