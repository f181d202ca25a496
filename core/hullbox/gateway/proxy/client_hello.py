"""Reads the host name and the protocols that a client asks for from its first bytes. Nothing here does I/O."""

import re
from dataclasses import dataclass

MAX_BYTES = 64 * 1024
_HANDSHAKE_RECORD = 22
_CLIENT_HELLO_MESSAGE = 1
_SERVER_NAME_EXTENSION = 0
_ALPN_EXTENSION = 16
_RECORD_HEADER_BYTES = 5
_MESSAGE_HEADER_BYTES = 4
_MAX_RECORD_BYTES = 16 * 1024
_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]{0,19} [^\r\n]* HTTP/1\.[01]\r?\n")
_UNFINISHED_LINE = re.compile(rb"([A-Z][A-Z-]{0,19}( [ -~\x80-\xff]*\r?)?)?")
# Spaces and the port are taken off afterwards, since a pattern for them would backtrack.
_HOST = re.compile(rb"\nhost:([^\r\n]*)", re.IGNORECASE)


class IncompleteError(Exception):
    """More bytes are needed."""


class MalformedError(Exception):
    """The bytes begin as TLS, and are not a valid hello."""


@dataclass(frozen=True)
class Hello:
    """Holds what a client's first message says: a TLS ClientHello, or the head of an HTTP request."""

    is_recognised: bool = True
    """This is false if the bytes are of some other protocol."""
    name: str | None = None
    """This is the host name as it was sent, which may not be valid."""
    protocols: tuple[bytes, ...] = ()


UNRECOGNISED = Hello(is_recognised=False)


class _Reader:
    """Reads the fields of a TLS message. It is true while it has bytes left."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def __bool__(self) -> bool:
        return self._position < len(self._data)

    def take(self, count: int) -> bytes:
        self._position += count
        if self._position > len(self._data):
            raise MalformedError("its TLS hello has a field that is cut short")
        return self._data[self._position - count : self._position]

    def vector(self, length_bytes: int) -> bytes:
        """Read a field that begins with its own length."""
        return self.take(int.from_bytes(self.take(length_bytes)))


def parse_tls(data: bytes) -> Hello:
    """Parse a TLS ClientHello. With an encrypted hello, the name is the outer one."""
    if data and data[0] != _HANDSHAKE_RECORD:
        return UNRECOGNISED
    hello = _Reader(_first_handshake_message(data))
    hello.take(2 + 32)  # These are the version and the random bytes.
    for length_bytes in (1, 2, 1):  # These are the session id, the ciphers and the compression methods.
        hello.vector(length_bytes)
    extensions = _parse_extensions(hello.vector(2)) if hello else {}
    if hello:
        raise MalformedError("its TLS hello has bytes after its end")
    name = _parse_server_name(extensions[_SERVER_NAME_EXTENSION]) if _SERVER_NAME_EXTENSION in extensions else None
    protocols = _parse_protocols(extensions[_ALPN_EXTENSION]) if _ALPN_EXTENSION in extensions else ()
    return Hello(name=name, protocols=protocols)


def parse_http(data: bytes) -> Hello:
    """Find the host in an HTTP request. This only decides between relaying and `http1`, which parses strictly."""
    if not _REQUEST_LINE.match(data):
        if _UNFINISHED_LINE.fullmatch(data):
            raise IncompleteError
        return UNRECOGNISED
    end_of_head = re.search(rb"\n\r?\n", data)
    if not end_of_head:
        raise IncompleteError
    host = _HOST.search(data, 0, end_of_head.end())
    if not host:
        return Hello()
    without_port = re.sub(rb":[0-9]*\Z", b"", host[1].strip(b" \t"))
    return Hello(name=without_port.decode("latin-1"))


def _first_handshake_message(data: bytes) -> bytes:
    """Return the body of the first handshake message, which may be spread over many records."""
    message = bytearray()
    position = 0
    while len(message) < _MESSAGE_HEADER_BYTES + int.from_bytes(message[1:4]):
        header = data[position : position + _RECORD_HEADER_BYTES]
        if len(header) < _RECORD_HEADER_BYTES:
            raise IncompleteError
        length = int.from_bytes(header[3:])
        if header[0] != _HANDSHAKE_RECORD or not 0 < length <= _MAX_RECORD_BYTES:
            raise MalformedError("its TLS hello is not in handshake records")
        position += _RECORD_HEADER_BYTES + length
        if position > len(data):
            raise IncompleteError
        message += data[position - length : position]
        if message[0] != _CLIENT_HELLO_MESSAGE:
            raise MalformedError("its first TLS message is not a hello")
    return bytes(message[_MESSAGE_HEADER_BYTES : _MESSAGE_HEADER_BYTES + int.from_bytes(message[1:4])])


def _parse_extensions(data: bytes) -> dict[int, bytes]:
    reader = _Reader(data)
    extensions = {}
    while reader:
        extension_type = int.from_bytes(reader.take(2))
        if extension_type in extensions:
            raise MalformedError("its TLS hello repeats an extension")
        extensions[extension_type] = reader.vector(2)
    return extensions


def _parse_server_name(data: bytes) -> str:
    extension = _Reader(data)
    names = _Reader(extension.vector(2))
    is_host_name = names.take(1) == b"\0"
    name = names.vector(2).decode("latin-1")
    if not is_host_name or names or extension:
        raise MalformedError("its TLS hello does not name exactly one host")
    return name


def _parse_protocols(data: bytes) -> tuple[bytes, ...]:
    offered = _Reader(_Reader(data).vector(2))
    protocols = []
    while offered:
        protocols.append(offered.vector(1))
    return tuple(protocols)
