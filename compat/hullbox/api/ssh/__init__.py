"""Is the SSH server of every sandbox. It runs in the front end, on AsyncSSH, so a guest needs no sshd and no keys.

A connection arrives through a WebSocket whose request had an API key, so SSH itself authenticates nobody.

- `server` speaks the protocol over that tunnel, and starts one task for each channel that the client opens.
- `channel` turns AsyncSSH's callbacks for one channel into a stream with back-pressure, and `transport` does the same
  for the connection's own bytes.
- `sessions` runs a shell, a command or SFTP as a process of the guest's agent, with `processes`.
- `forwarding` connects a channel to a port or a Unix socket, as seen from inside the sandbox.
- `library` is the only module that imports AsyncSSH itself.

Nothing here touches the host's own files or sockets. AsyncSSH would do so for a request that is answered with True.
"""
