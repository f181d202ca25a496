import pytest

from support.wire import body, web


@pytest.mark.usefixtures("guest_server")
def test_the_host_that_the_sdk_gives_names_the_port(sbx):
    for port in (8000, 8001):
        seen = body(web.get("/page", headers={"Host": sbx.get_host(port)}))
        assert (seen["port"], seen["target"]) == (port, "/page")


def test_the_mcp_url_names_a_port_and_the_token_comes_from_a_file(sdk, sbx):
    assert sbx.get_mcp_url() == f"https://{sbx.get_host(50005)}/mcp"
    sbx.files.write("/etc/mcp-gateway/.token", "token", user="root")
    assert sdk.Sandbox.connect(sbx.sandbox_id).get_mcp_token() == "token"
