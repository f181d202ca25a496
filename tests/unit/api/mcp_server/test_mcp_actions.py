"""What the MCP server's tools change is in the action log, with the real client's key and address."""


async def test_a_tools_change_has_one_record_with_the_clients_address(sandbox, admin):
    (record,) = (await admin.expect(200, "GET /v1/actions"))["actions"]
    assert (record["action"], record["target"], record["key_name"]) == ("sandbox.create", sandbox, "test")
    assert (record["source_address"], record["via_mcp"]) == ("127.0.0.1", True)
