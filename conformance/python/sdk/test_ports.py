import pytest

from support.wire import body, web


@pytest.mark.usefixtures("guest_server")
def test_the_host_that_the_sdk_gives_names_the_port(sbx):
    for port in (8000, 8001):
        seen = body(web.get("/page", headers={"Host": sbx.get_host(port)}))
        assert (seen["port"], seen["target"]) == (port, "/page")
