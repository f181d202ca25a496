"""An MCP client as people write one by hand: it sends the session's id back, and reads replies as event streams."""

import json

from support.wire import web


class McpSession:
    def __init__(self, url: str, token: str) -> None:
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        client = {"name": "conformance", "version": "1"}
        self._request("initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo=client)
        assert self._post({"method": "notifications/initialized"}).status_code == 202

    def tools(self) -> list[str]:
        return [tool["name"] for tool in self._request("tools/list")["tools"]]

    def call(self, tool: str, **arguments) -> str:
        return self._request("tools/call", name=tool, arguments=arguments)["content"][0]["text"]

    def _request(self, method: str, **params) -> dict:
        reply = self._post({"id": 1, "method": method, "params": params})
        assert reply.status_code == 200, reply.text
        if method == "initialize":
            self._headers["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
        events = [line.removeprefix("data:") for line in reply.text.splitlines() if line.startswith("data:")]
        return json.loads(events[-1])["result"]

    def _post(self, message: dict):
        return web.post(self._url, headers=self._headers, json={"jsonrpc": "2.0", **message})
