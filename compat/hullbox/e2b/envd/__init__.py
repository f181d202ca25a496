"""Serves the routes that E2B answers from envd, a daemon inside each sandbox: commands and files.

Hullbox answers them on the host. `app` asks `access` which sandbox a request is for and whether the caller may use it,
wakes the sandbox if need be, and puts a `call.Call` where the handlers find it. Each handler then translates the
request for the sandbox's agent, through `hullbox.agent_client`.

`process` and `filesystem` implement envd's two Connect services. `download` and `upload` are GET and POST /files, and
`compose` is POST /files/compose. `mcp_start` cleans up after the one command that clients run as a part of a create.
"""
