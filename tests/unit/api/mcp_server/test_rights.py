"""The MCP server's tools have the rights of their key, and follow its team's default for ports."""


async def test_the_tools_keep_to_a_keys_limits_and_to_the_teams_private_ports(installation, admin, connect):
    foreign = await installation.create(name="foreign")
    await admin.expect(200, "PATCH /v1/teams/default", json={"private_ports": True})
    key = await admin.expect(201, "POST /v1/keys", json={"own_sandboxes": True})
    async with connect(key["key"]) as assistant:
        own_id = await assistant.create()
        listed = await assistant.call("list_sandboxes")
        assert (own_id in listed, foreign.id in listed) == (True, False)
        assert foreign.id not in await assistant.error("delete_sandbox", sandbox="foreign")
        assert foreign.id not in await assistant.error("create_sandbox", name="foreign", if_exists="reuse")
        assert "The port is private" in await assistant.call("get_port_url", sandbox=own_id, port=80)
    assert await installation.state(foreign) == "running"
