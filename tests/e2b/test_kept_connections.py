"""Connections to a real guest's server are kept alive, and its snapshots hold none of them."""

import re

import httpx
import pytest

from tests.e2b.test_browser import rendered
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

ASSETS = 200
# Each reply names the port from which its connection came.
SERVER = f"""
import http.server, sys

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = f"ports.push({{self.client_address[1]}})"
        if self.path == "/":
            scripts = "".join(f"<script src=/{{number}}.js></script>" for number in range({ASSETS}))
            report = "document.write(`loaded ${{ports.length}} over ${{new Set(ports).size}}`)"
            body = f"<!doctype html><script>ports = []</script>{{scripts}}<script>{{report}}</script>"
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass

getattr(http.server, sys.argv[1])((sys.argv[2], 8000), Handler).serve_forever()
"""


def start_server(sandbox, server_class, address):
    sandbox.files.write("server.py", SERVER)
    sandbox.commands.run(f"python server.py {server_class} {address}", background=True, timeout=0)
    wait_until(lambda: sandbox.commands.run("ss -Hltn sport = 8000").stdout, "it listens")


@pytest.mark.manual
@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1"])
def test_a_browser_loads_many_assets_over_few_connections(sandbox, tmp_path, address):
    start_server(sandbox, "ThreadingHTTPServer", address)
    page = rendered(f"http://{sandbox.get_host(8000)}/", tmp_path)
    loaded, connections = map(int, re.search(r"loaded (\d+) over (\d+)", page).groups())
    print(f"{loaded} assets came over {connections} connections")
    assert loaded == ASSETS
    assert connections < ASSETS / 2


def test_a_server_with_one_thread_answers_again_after_a_suspend(server, sandbox):
    """If it had been saved with a kept connection, it would wait on that for ever."""
    start_server(sandbox, "HTTPServer", "0.0.0.0")
    options = {"base_url": server.url, "headers": {"Host": sandbox.get_host(8000)}, "timeout": PATIENCE_SECONDS}
    with httpx.Client(**options, trust_env=False) as client:
        wait_until(lambda: client.get("/a").text == client.get("/b").text, "a connection is used twice")
        server.api(f"POST /sandboxes/{sandbox.sandbox_id}/suspend")
        server.api(f"POST /sandboxes/{sandbox.sandbox_id}/wake")
        assert client.get("/c").text.startswith("ports.push")
