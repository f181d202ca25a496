"""Connects a WebSocket to the terminal of a command, so that input arrives whole and in order or not at all.

- `messages` defines what the two sides send.
- `session` runs one connection, from its `attached` event to its end.
- `output` sends the terminal's output, no faster than the client shows it.
- `input` writes the client's input, and counts what the terminal has taken.

`hullbox.engine.guests.terminals` keeps that count for the connection that comes next.
"""
