"""Offers sandboxes to coding assistants as the tools of an MCP server.

This is not `hullbox.mcp_gateway`, which runs other people's MCP servers inside a sandbox.

The tools are written once, as a client of the server's HTTP API. They therefore have the rights of the caller's key and
no others, and what they do is checked and recorded as any client's requests are. They keep no state between calls.

- `server` lists the tools, calls them, and serves them on standard input and output for `hullbox mcp`.
- `streamable_http` serves them for `POST /v1/mcp`. Their requests then go through `in_process`, with no socket.
- `tools` has the tools, and `tool` their base class. To add one, write its class and put it in `server.TOOLS`.
- `api` sends their requests, and turns each failure into a message that says what to do.
- `text` and `images` bound what a guest has written.

The `mcp` library is slow to import, so import this package's modules only when they are about to be used.
"""
