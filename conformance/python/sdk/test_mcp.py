import e2b
import pytest

from support.mcp import McpSession
from support.target import labelled, unique
from support.wire import web


def test_a_session_lists_and_calls_tools_before_and_after_a_pause(sdk):
    with sdk.create(mcp={"time": {}, "noSuchServer": {}}) as sbx:
        url, token = sbx.get_mcp_url(), sbx.get_mcp_token()
        session = McpSession(url, token)
        assert "time-get_current_time" in session.tools()
        assert "+09:00" in session.call("time-get_current_time", timezone="Asia/Tokyo")
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert web.post(url, headers=headers, json={}).status_code == 401

        sbx.pause()
        assert sdk.Sandbox.connect(sbx.sandbox_id).get_mcp_token() == token
        assert "+05:30" in session.call("time-get_current_time", timezone="Asia/Kolkata")


def test_a_gateway_without_servers_has_no_tools(sdk):
    with sdk.create(mcp={}) as sbx:
        assert McpSession(sbx.get_mcp_url(), sbx.get_mcp_token()).tools() == []


def test_a_failed_start_leaves_no_sandbox(sdk):
    metadata = {"case": unique()}
    with pytest.raises(e2b.SandboxException, match="mcp-gateway: command not found"):
        sdk.create(template="base", mcp={"time": {}}, metadata=metadata)
    assert sdk.Sandbox.list(query=e2b.SandboxQuery(metadata=labelled(metadata))).next_items() == []
