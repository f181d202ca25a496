"""Implements the program `mcp-gateway`, which serves the tools of several MCP servers at one address in a sandbox.

After it has created a sandbox, an E2B client runs `mcp-gateway --config JSON` in it, with a token in the variable
GATEWAY_ACCESS_TOKEN. That command starts a daemon and returns. The daemon starts each server as a child process, speaks
to it over stdio, and answers MCP's Streamable HTTP on port 50005.

- `command` is the command line, and `launcher` starts the daemon and waits for it.
- `catalog` describes the servers that have a key, and `config` turns a client's JSON into the servers to run.
- `install` fetches a server's package or repository.
- `daemon` serves HTTP, `router` finds the server for each request, and `backend` runs one server.
- `preload` keeps a Python with the `mcp` library imported in the template's snapshot, so that no start waits for that.
- `log` and `paths` say where things are written.

The program is installed on the template's disk together with its libraries, so a template that is built on that disk
keeps a pair that matches. It imports nothing else of Hullbox's. The host imports `catalog` and `config` to check its
input, so those two use only the standard library.
"""
