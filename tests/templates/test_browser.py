"""The browser of docs/templates.md, with test hosts in place of example.com and Debian."""

import re

import pytest

from hullbox.config.settings import load_settings
from hullbox.images import debian
from tests.harness.building import mirror_debian
from tests.harness.example import ROOT
from tests.harness.sealed import web


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages") / "chromium"
    debian.download(load_settings(), ["chromium", "fonts-liberation"], folder, lambda line: None)
    return folder


@pytest.mark.extended
@pytest.mark.manual
@pytest.mark.timeout(3 * 3600)
def test_the_browser_template_loads_an_allowed_page_through_the_gateway(repository, server, world):
    page = b"<body style='background: gold'><h1>Through the gateway</h1><script>fetch('/ran')</script>"
    world.pages["/page"] = lambda request: web.Reply(headers={"content-type": "text/html"}, body=page)
    sources = f"""run_cmd("echo '{mirror_debian(world, repository)}' >/etc/apt/sources.list", user="root")"""
    code = re.search(r"## A browser.*?```python\n(.*?)```", (ROOT / "docs/templates.md").read_text(), re.DOTALL)[1]
    code = code.replace("https://example.com", "https://a.test/page").replace("example.com", "a.test")
    with server.start().as_default():
        exec(code.replace("from_base_image()", f"from_base_image().{sources}"), results := {})
    (ROOT / ".reports").mkdir(exist_ok=True)
    (ROOT / ".reports/browser.png").write_bytes(results["png"])
    assert results["png"].startswith(b"\x89PNG")
    assert {("/page", 443), ("/ran", 443)} <= {(request.target, request.port) for request in world.requests}
