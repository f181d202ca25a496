"""Joins its standard input and output to a WebSocket, as `websocat --binary` does: `websocket_pipe.py URL HEADER`."""

import os
import select
import socket
import ssl
import sys
from urllib.parse import urlsplit

from wsproto import ConnectionType, WSConnection, events


def main(url, header):
    address = urlsplit(url)
    plain = socket.create_connection(("localhost", address.port))
    tls = ssl.create_default_context().wrap_socket(plain, server_hostname=address.hostname)
    websocket = WSConnection(ConnectionType.CLIENT)
    headers = [tuple(header.encode().split(b": "))]
    tls.sendall(websocket.send(events.Request(address.netloc, "/", extra_headers=headers)))
    sources = [tls]
    while True:
        if tls.pending() or tls in select.select(sources, [], [])[0]:
            websocket.receive_data(tls.recv(1 << 16) or None)
        elif data := os.read(0, 1 << 16):
            tls.sendall(websocket.send(events.BytesMessage(data)))
        else:
            return 0
        for event in websocket.events():
            if isinstance(event, events.AcceptConnection):
                sources.append(0)
            elif isinstance(event, events.BytesMessage):
                sys.stdout.buffer.write(event.data)
                sys.stdout.flush()
            elif isinstance(event, events.RejectConnection | events.CloseConnection):
                return repr(event)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
