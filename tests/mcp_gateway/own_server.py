#!/usr/bin/env python3
"""An MCP server that speaks the protocol by hand, and that the tests publish as a repository and as packages."""

import json
import os
import sys

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("describe", "crash")]


def answer(method, params):
    if method == "initialize":
        server = {"name": "own", "version": "1"}
        return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        return {"tools": TOOLS[1:]} if params.get("cursor") else {"tools": TOOLS[:1], "nextCursor": "more"}
    if params["name"] == "crash":
        sys.exit("crashing as asked")
    if token := params.get("_meta", {}).get("progressToken"):
        send(method="notifications/progress", params={"progressToken": token, "progress": 1, "total": 2})
    facts = {"arguments": sys.argv[1:], "env": dict(os.environ), "files": os.listdir(), "pid": os.getpid()}
    return {"content": [{"type": "text", "text": json.dumps(facts)}]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main():
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], result=answer(request["method"], request.get("params") or {}))


if __name__ == "__main__":
    main()
