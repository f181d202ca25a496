"""The recipes of docs/templates.md, with test hosts in place of Debian, registries and the web."""

import io
import json
import re
import shlex
import subprocess
import sys
import tarfile

import pytest
from e2b import ALL_TRAFFIC

from tests.harness.building import mirror_debian
from tests.harness.cluster.services import S3Server
from tests.harness.example import ROOT
from tests.harness.images import Link, busybox_root, oci_archive, tar_of
from tests.harness.mirrors import debian_packages
from tests.harness.sealed import web
from tests.harness.sealed.world import BARE, B
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh

pytestmark = [pytest.mark.manual, pytest.mark.timeout(3 * 3600)]

COMPOSE_FILE = """
services:
  web:
    image: a.test/busybox
    command: busybox httpd -f -p 80 -h /etc
    ports: ["8080:80"]
    stop_grace_period: 0s
  client:
    image: a.test/busybox
    command: sleep 36000
    stop_grace_period: 0s
"""


@pytest.fixture(scope="module")
def repository():
    """Downloaded before a test enters the sealed network."""
    docker = ("docker.io", "docker-cli", "docker-buildx", "docker-compose")
    return debian_packages("chromium", "fonts-liberation", *docker, "websockify", "s3fs")


@pytest.fixture
def follow(repository, server, world):
    """Runs the code under a heading, with some text replaced, and returns its variables."""

    def follow(heading, replacements=None, **variables):
        page = (ROOT / "docs/templates.md").read_text()
        code = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
        sources = f"""run_cmd("echo '{mirror_debian(world, repository)}' >/etc/apt/sources.list", user="root")"""
        for old, new in ({"from_base_image()": f"from_base_image().{sources}"} | (replacements or {})).items():
            assert old in code
            code = code.replace(old, new)
        exec(code, variables)
        return variables

    with server.start().as_default():
        yield follow


def serve_image(world, name):
    """Serve a BusyBox image from the test hosts, as a registry does."""
    image = oci_archive(tar_of(busybox_root() | {"bin/echo": Link("/bin/busybox")}), env=["PATH=/bin"])
    with tarfile.open(fileobj=io.BytesIO(image)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    (manifest,) = json.loads(files["index.json"])["manifests"]

    def blob(request):
        digest = request.target.rpartition("/")[2].replace("latest", manifest["digest"])
        headers = {"content-type": manifest["mediaType"], "docker-content-digest": digest}
        return web.Reply(headers=headers, body=files[f"blobs/{digest.replace(':', '/')}"])

    world.pages |= {f"/v2/{name}/manifests/": blob, f"/v2/{name}/blobs/": blob}


def test_docker_runs_builds_and_composes_within_the_policy_and_after_a_suspend_and_a_fork(follow, server, world):
    serve_image(world, "busybox")
    network = {"allow_out": ["a.test"], "deny_out": [ALL_TRAFFIC]}
    create = f'create("docker", timeout=3600, network={network})'
    results = follow("Docker", {'create("docker")': create, "busybox": "a.test/busybox"})
    assert results["output"] == "hello\n"
    sandbox = results["sandbox"]

    # curl checks certificates, and this image has none of its own.
    pack_curl = "tar -ch /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') 2>/dev/null | docker import - curl"
    sh(sandbox, pack_curl)
    assert sh(sandbox, "docker run --rm curl curl -sS https://a.test/run") == "ok"
    assert sh(sandbox, "docker run --rm -e HULLBOX_TRUST=0 curl curl -s https://a.test/ || echo $?") in ("60", "77")
    assert sh(sandbox, f"docker run --rm curl curl -sf http://{B}/ || echo denied") == "denied"
    assert B not in world.reached()

    sandbox.files.write("app/Dockerfile", 'FROM curl\nRUN ["curl", "-fsSo", "/fetched", "https://a.test/build"]')
    sh(sandbox, "docker build -q -t built app")
    assert sh(sandbox, "docker run --rm built curl -s file:///fetched") == "ok"
    assert "SSL_CERT_FILE" not in sh(sandbox, "docker inspect built")

    sandbox.files.write("app/compose.yaml", COMPOSE_FILE)
    sh(sandbox, "cd app && docker compose up -d")
    assert sh(sandbox, "docker exec app-client-1 sh -c 'cat $NODE_EXTRA_CA_CERTS'").startswith("-----BEGIN CERT")
    started = sh(sandbox, "docker inspect -f '{{.State.StartedAt}}' app-web-1")
    sandbox.pause()
    sandbox.connect(timeout=3600)
    (forked,) = server.api(f"POST /sandboxes/{sandbox.sandbox_id}/fork", count=1)["sandboxes"]
    for copy in (sandbox, type(sandbox).connect(forked["id"], timeout=3600)):
        assert sh(copy, "docker inspect -f '{{.State.StartedAt}}' app-web-1") == started
        assert sh(copy, "docker exec app-client-1 wget -qO- http://web/group").startswith("root:")
        routing = {"E2b-Sandbox-Id": copy.sandbox_id, "E2b-Sandbox-Port": "8080"}
        assert server.request("GET", "/group", key=None, headers=routing).text.startswith("root:")
        assert (
            sh(copy, "docker build -q --no-cache app >/dev/null && docker run --rm curl curl -s https://a.test/")
            == "ok"
        )
        sh(copy, "cd app && docker compose down && docker compose up -d")


def test_ssh_logs_in_through_a_websocket_with_the_token_and_not_without(follow):
    results = follow("SSH")

    def log_in(header):
        pipe = shlex.join([sys.executable, str(ROOT / "tests/harness/websocket_pipe.py"), results["url"], header])
        options = [
            f"ProxyCommand={pipe.replace('%', '%%')}",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ]
        command = ["ssh", "-F", "none", *(f"-o{option}" for option in options), "user@sandbox", "whoami; hostname"]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )

    done = log_in(results["header"])
    assert done.stdout.split() == ["user", results["sandbox"].sandbox_id], done.stderr
    assert "status_code=403" in log_in("a: b").stderr


def test_a_bucket_is_mounted_with_and_without_sudo(follow, world, tmp_path):
    with world.outside.entered():
        storage = S3Server(tmp_path / "s3")
    try:
        url = f"http://{BARE}:{storage.PORT}"
        key, secret = storage.credentials.values()
        replacements = {"https://s3.example.com": url, "my-bucket": storage.BUCKET}
        sandbox = follow("A bucket", replacements, ACCESS_KEY_ID=key, SECRET_ACCESS_KEY=secret)["sandbox"]
        mount = f"mkdir own && s3fs {storage.BUCKET} own -o url={url} -o use_path_request_style"
        sh(sandbox, mount)
        wait_until(lambda: sh(sandbox, "cat own/hello.txt || true") == "hello", "the second mount has the file")
        assert sh(sandbox, "echo again >own/more.txt; fusermount3 -u own; ls own; cat bucket/more.txt") == "again"
    finally:
        storage.close()


def test_the_browser_loads_an_allowed_page_through_the_gateway(follow, world):
    page = b"<body style='background: gold'><h1>Through the gateway</h1><script>fetch('/ran')</script>"
    world.pages["/page"] = lambda request: web.Reply(headers={"content-type": "text/html"}, body=page)
    png = follow("A browser", {"https://example.com": "https://a.test/page", "example.com": "a.test"})["png"]
    (ROOT / ".reports").mkdir(exist_ok=True)
    (ROOT / ".reports/browser.png").write_bytes(png)
    assert png.startswith(b"\x89PNG")
    assert {("/page", 443), ("/ran", 443)} <= {(request.target, request.port) for request in world.requests}
