"""Takes a request from the network to an ASGI application.

A request passes through these modules, in this order:

- `listener` binds the ports, and `server` accepts connections on them, with or without TLS.
- `hypercorn_adapter` speaks HTTP/1.1 on each connection. It is the only module that imports Hypercorn. It hands a
  request that asks to change protocol, such as a WebSocket, to `upgrades`.
- `unread_body` reads whatever part of a request's body the application leaves.
- `request_tracking` gives the request an id, a log line and metrics.
"""
