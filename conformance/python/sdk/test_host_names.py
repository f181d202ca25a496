import pytest

from support.wire import body, web


@pytest.mark.usefixtures("guest_server")
def test_the_usual_https_url_works(sbx):
    seen = body(web.get(f"https://{sbx.get_host(8000)}/page"))
    assert (seen["port"], seen["headers"]["host"]) == (8000, sbx.get_host(8000))


def test_the_sdk_works_through_the_sandboxs_own_name(sdk, sbx):
    direct = sdk.Sandbox.connect(sbx.sandbox_id, sandbox_url=f"https://{sbx.get_host(49983)}")
    assert direct.envd_api_url == f"https://{sbx.get_host(49983)}"
    assert direct.commands.run("echo $E2B_SANDBOX_ID").stdout == f"{sbx.sandbox_id}\n"
