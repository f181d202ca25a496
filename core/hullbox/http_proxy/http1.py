"""Connects h11, which parses and writes HTTP/1.1 without any I/O, to a stream."""

import asyncio

import h11

from hullbox.http_proxy.streams import Readable, send

_BOTH_DONE = {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}


class Http1Peer:
    """Exchanges h11 events with the client or the server on one side of a proxy."""

    def __init__(
        self,
        our_role: type[h11.CLIENT] | type[h11.SERVER],
        reader: Readable,
        writer: asyncio.StreamWriter,
        *,
        max_header_bytes: int,
        chunk_bytes: int,
    ) -> None:
        self.http = h11.Connection(our_role, max_header_bytes)
        self.reader = reader
        self.writer = writer
        self.has_sent_anything = False
        self._chunk_bytes = chunk_bytes

    @property
    def unparsed(self) -> bytes:
        """These bytes have arrived, and are not part of any event yet."""
        return self.http.trailing_data[0]

    @property
    def is_reusable(self) -> bool:
        """The request and the response are both complete, and another request may follow."""
        return self.http.states == _BOTH_DONE

    async def receive(self) -> object:
        """Return the peer's next event. Raise `h11.RemoteProtocolError` if it breaks the protocol."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = await self.reader.read(self._chunk_bytes)
            self.http.receive_data(data)
            if data:
                self.has_sent_anything = True
        return event

    async def send(self, event: h11.Event) -> None:
        data = self.http.send(event)
        if data:
            await send(self.writer, data)
