"""Calls a server over HTTP on behalf of the command line and `hullbox migrate`. It is not a public interface.

`api.ApiClient` sends requests, follows pages, and turns every failure into an error that a person can act on. `events`
reads a stream of server-sent events, and resumes it when the server restarts. `commands` builds on both to run a
command in a sandbox. `archives` packs and unpacks the tar files in which directories travel. `error_text` words an
error, and escapes text that a guest may have chosen.

Everything here blocks, except for `tunnels`, which opens the API's WebSockets, and nothing here writes to the
terminal.
"""
