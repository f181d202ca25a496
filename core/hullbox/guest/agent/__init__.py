"""Implements the agent, which is the daemon that serves the host's requests inside a VM.

The host opens one TCP connection for each operation, `listener` gives each connection a thread, and `server` runs the
operation. An operation is a function of the connection, the request and the sandbox's `Defaults`. It sends its own
replies, and an exception that it raises becomes an ERROR frame (`errors`).

To add an operation, write the function, list it in `server.Agent`, raise `protocol.VERSION`, and call it from
`hullbox.agent_client`.

- `identity` gives a restored VM its own clock, entropy and names.
- `history` keeps recent metrics and events until the host asks for them.
- `port_forwarding` and `volumes` take over their connection, to carry a port's bytes or a volume's FUSE requests.
- `socket_owners` finds the processes that listen on ports.
- `env_endpoint` and `events_endpoint` serve programs inside the sandbox, over the HTTP server in `local_http`.

The operations on processes and files are in `hullbox.guest.processes` and `hullbox.guest.files`.
"""
