"""Defines the wire format between the host and the agent, and the addresses and paths that both know. It does no I/O.

A frame is a kind byte, a big-endian 32-bit length and that many bytes. A connection opens with a MESSAGE
whose "op" names the operation, and carries that operation alone. The host closes it.

A snapshot holds the agent that it was made with. So VERSION rises with every addition, and the host
keeps speaking every released version.
"""

import json
import struct
from enum import IntEnum, StrEnum
from typing import Any

VERSION = 9
# These are the first versions of the agent that have each feature.
FIRST_WITH_VOLUMES = 2
FIRST_WITH_SYSTEMD = 4
FIRST_WITH_COMPOSE = 5
FIRST_WITH_EXACT_OUTPUT = 7
FIRST_WITH_CLOSE_STDOUT = 8
FIRST_WITH_SOCKET_OWNERS = 9
FIRST_WITH_REPLACE = 9

# Every VM has a network namespace of its own, so all use the same addresses and a clone needs no change.
HOST_ADDRESS = "169.254.72.1"
GUEST_ADDRESS = "169.254.72.2"
PREFIX_LENGTH = 30
PORT = 49983  # E2B reserves it, so no code written for E2B listens there.
SSH_PORT = 22
EVENTS_ADDRESS = "192.0.2.1"
"""Programs in the guest reach `agent.events_endpoint` at this address."""

TOOLS = "/.hullbox"
"""The tools drive is mounted here."""
AGENT_PROCESS = f"{TOOLS}/process"
"""This directory shows the agent's `status` and `fdinfo` from /proc."""
BUSYBOX = f"{TOOLS}/usr/bin/busybox"
SFTP_SERVER = f"{TOOLS}/sftp-server"
"""`PYTHON` runs this program. The drives of agents before version 7 lack it."""
PYTHON = (
    f"{TOOLS}/lib/ld-linux-x86-64.so.2",
    "--library-path",
    f"{TOOLS}/lib",
    "--inhibit-cache",
    "--argv0",
    f"{TOOLS}/usr/bin/python3",
    f"{TOOLS}/usr/bin/python3",
    "-ISB",
    "-X",
    "utf8",
)
"""This command runs the tools drive's Python with the drive's own loader and libraries, so it works on any image."""
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
COMPOSE_PREFIX = ".hullbox-compose-"
"""The name of the temporary file in which files are joined starts with this."""

HEADER = struct.Struct("!BI")
"""Every frame starts with its `Kind` and the length of its payload."""
OUTPUT_HEADER = struct.Struct("!QB")
"""The payload of an OUTPUT frame starts with the chunk's number and its `Channel`."""
MAX_MESSAGE_BYTES = 8 * 1024 * 1024
MAX_DATA_BYTES = 256 * 1024
MAX_OUTPUT_BYTES = 32 * 1024
MAX_BUFFERED_CHANGES = 20_000
MAX_LISTED_ENTRIES = 100_000
MAX_EVENTS = 1000
PING_INTERVAL_SECONDS = 5

Message = dict[str, Any]


class Kind(IntEnum):
    """Says what the payload of a frame is."""

    MESSAGE = 1
    """The payload is a JSON object."""
    ERROR = 2
    """The payload is a JSON object with "code" and "message". It ends the operation."""
    DATA = 3
    """The payload is a piece of a file or of a process's input. An empty one marks the end."""
    OUTPUT = 4
    """The payload is OUTPUT_HEADER, followed by what a process wrote, which may be nothing."""
    PING = 5
    """The payload is empty. The frame shows that a silent stream is alive."""


class Channel(IntEnum):
    """Says where a process wrote a chunk of output."""

    STDOUT = 1
    STDERR = 2
    PTY = 3


class Change(StrEnum):
    """Says what happened to a path in a watched directory."""

    CREATE = "create"
    WRITE = "write"
    REMOVE = "remove"
    RENAME = "rename"
    """This is reported for the old path. The new path gets a CREATE."""
    CHMOD = "chmod"
    """This stands for any change of attributes."""


class Code(StrEnum):
    """Says why the agent refused an operation."""

    NOT_FOUND = "not_found"
    EXISTS = "exists"
    INVALID = "invalid"
    UNKNOWN_USER = "unknown_user"
    NO_SPACE = "no_space"
    EXHAUSTED = "exhausted"
    FAILED = "failed"


class ProtocolError(Exception):
    """The peer sent something that this protocol does not allow."""


class RefusedError(Exception):
    """The agent could not do an operation. It travels as an ERROR frame."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


_MAX_PAYLOAD_BYTES = {
    Kind.MESSAGE: MAX_MESSAGE_BYTES,
    Kind.ERROR: MAX_MESSAGE_BYTES,
    Kind.DATA: MAX_DATA_BYTES,
    Kind.OUTPUT: OUTPUT_HEADER.size + MAX_OUTPUT_BYTES,
    Kind.PING: 0,
}


def frame(kind: Kind, payload: bytes = b"") -> bytes:
    """Encode one frame."""
    return HEADER.pack(kind, len(payload)) + payload


def message_frame(message: Message, kind: Kind = Kind.MESSAGE) -> bytes:
    """Encode a message as a frame. The bytes of a file name that are not UTF-8 become question marks."""
    return frame(kind, json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))


def parse_header(header: bytes) -> tuple[Kind, int]:
    """Return a frame's kind and the length of its payload. An oversized frame is refused before it is read."""
    number, length = HEADER.unpack(header)
    if number not in _MAX_PAYLOAD_BYTES:
        raise ProtocolError(f"unknown frame kind {number}")
    if length > _MAX_PAYLOAD_BYTES[number]:
        raise ProtocolError(f"a frame of {length} bytes is over the limit of {_MAX_PAYLOAD_BYTES[number]}")
    return Kind(number), length


def parse_message(payload: bytes) -> Message:
    """Decode the payload of a MESSAGE or an ERROR frame."""
    try:
        message = json.loads(payload)
    except (ValueError, RecursionError):
        raise ProtocolError("a message is not JSON") from None
    if not isinstance(message, dict):
        raise ProtocolError("a message is not a JSON object")
    return message


def parse_output(payload: bytes) -> tuple[int, Channel, bytes]:
    """Return the chunk's number, its channel and its data from the payload of an OUTPUT frame."""
    try:
        number, channel = OUTPUT_HEADER.unpack_from(payload)
        return number, Channel(channel), payload[OUTPUT_HEADER.size :]
    except (struct.error, ValueError):
        raise ProtocolError("an output frame is malformed") from None
