import e2b

from support.adapter import Sdk
from support.mcp import McpSession
from support.target import own_name


def test_a_template_has_the_servers_that_were_added_to_it():
    name = own_name()
    e2b.Template.build(e2b.Template().from_template("mcp-gateway").add_mcp_server("time"), name)
    with Sdk(is_async=False).create(template=name, mcp={"time": {}}) as sbx:
        assert "time-get_current_time" in McpSession(sbx.get_mcp_url(), sbx.get_mcp_token()).tools()
