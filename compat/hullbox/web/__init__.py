"""Serves HTTP, and holds what the native API and E2B's API share. It knows the routes of neither.

A request passes through these modules, in this order:

- `listener` binds the ports, and `server` accepts connections on them, with or without TLS.
- `hypercorn_adapter` speaks HTTP/1.1 on each connection. It is the only module that imports Hypercorn. It hands a
  request that asks to change protocol, such as a WebSocket, to `upgrades`.
- `unread_body` reads whatever part of a request's body the application leaves.
- `request_tracking` gives the request an id, a log line and metrics.
- The application answers it. `errors` has the one table that gives each error its status.

The other modules are tools for handlers. `bodies` and `multipart` read requests, `ranges` evaluates conditional
downloads, `paging` and `timestamps` format parts of replies, `streaming` stops work for a client that has gone, and
`proxy` forwards a request to a server in a sandbox. `csv_export` writes tables for spreadsheets.
"""
