"""Encodes a reply that is one long list piece by piece, since encoding it at once would hold up other requests."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from connectrpc.codec import Codec, proto_binary_codec, proto_json_codec
from protobuf import Message

from hullbox.e2b.envd.call import Call

ReplyT = TypeVar("ReplyT", bound=Message)


@dataclass(frozen=True)
class _Encoded:
    """Takes the place of a message that has been encoded already."""

    content: bytes


class LongReply(Generic[ReplyT]):
    """Builds a message of the class `reply_class`, whose only field is the repeated one that `field` names."""

    def __init__(self, call: Call, reply_class: type[ReplyT], field: str) -> None:
        self._is_json = "json" in call.headers.get("content-type", "").lower()
        self._reply_class: Any = reply_class
        self._field = field
        self._pieces: list[bytes] = []

    def add(self, items: Iterable[Message]) -> None:
        """Append some items to the list. There must be at least one."""
        if self._is_json:
            self._pieces.append(",".join(item.to_json() for item in items).encode())
        else:
            self._pieces.append(self._reply_class(**{self._field: list(items)}).to_binary())

    def finish(self) -> ReplyT:
        """Return what a handler returns in place of the message. It works only with `CODECS`."""
        if not self._pieces:
            return cast(ReplyT, self._reply_class())
        if self._is_json:
            content = b'{"%b":[%b]}' % (self._field.encode(), b",".join(self._pieces))
        else:
            content = b"".join(self._pieces)  # In the binary format, joining messages joins their lists.
        return cast(ReplyT, _Encoded(content))


class _PassingCodec:
    """Acts as another codec does, except that it passes an encoded message through."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def name(self) -> str:
        return self._codec.name()

    def encode(self, message: Any) -> bytes:
        return message.content if isinstance(message, _Encoded) else self._codec.encode(message)

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Any:
        return self._codec.decode(data, message_class)


CODECS = (_PassingCodec(proto_binary_codec()), _PassingCodec(proto_json_codec()))
