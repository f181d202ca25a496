"""Names and TLS, on this machine and from another."""

import os
import secrets
import socket
import ssl
import subprocess
import sys

import pytest

from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint, parse_public_url
from hullbox.host import certificates, programs
from tests.harness.server import hullbox
from tests.harness.waiting import PATIENCE_SECONDS

# Run on the other machine. Its /etc/hosts stands in for a wildcard DNS record.
REMOTE_CLIENT = """
import httpx
from e2b import Sandbox
with Sandbox.create() as sbx:
    with open("/etc/hosts", "a") as hosts:
        print("192.0.2.1", sbx.get_host(8000).partition(":")[0], file=hosts)
    print(sbx.commands.run("echo command").stdout, end="")
    httpx.post(sbx.upload_url("page"), files={"file": b"signed"}, timeout=200).raise_for_status()
    print(httpx.get(sbx.download_url("page", use_signature_expiration=600), timeout=200).text)
    sbx.commands.run("python -m http.server 8000", background=True, timeout=0)
    sbx.commands.run("until ss -ltn | grep -q :8000; do sleep 0.2; done", timeout=200)
    print(httpx.get(f"https://{sbx.get_host(8000)}/page", timeout=200).text, sbx.get_host(8000).partition(".")[2])
"""


@pytest.fixture
def two_machines():
    """Two network namespaces joined to each other and to nothing else."""
    names = [f"hullbox-test-{secrets.token_hex(4)}" for _ in range(2)]
    try:
        for name in names:
            programs.run("ip", "netns", "add", name)
        programs.run("ip", "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for number, name in enumerate(names, 1):
            for command in (f"address add 192.0.2.{number}/24 dev wire", "link set wire up", "link set lo up"):
                programs.run("ip", "-n", name, *command.split())
        yield [["nsenter", f"--net=/run/netns/{name}"] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.manual
def test_a_client_on_another_machine_uses_commands_signed_urls_and_ports(own_server, two_machines, tmp_path):
    here, there = two_machines
    own_server.start(wrapper=here, listen="0.0.0.0:8443", public_url="https://Boxes.Corp.test:8443/")
    try:
        assert own_server.env["E2B_SANDBOX_URL"] == "https://boxes.corp.test:8443"
        (hosts := tmp_path / "hosts").write_text("192.0.2.1 boxes.corp.test\n")
        with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
        variables = own_server.env | {
            "SSL_CERT_FILE": str(own_server.layout.tls / "ca.pem"),
            "PATH": os.environ["PATH"],
        }
        command = [*there, *with_hosts, sys.executable, "-c", REMOTE_CLIENT]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)
    finally:
        own_server.stop()
    assert done.stdout == "command\nsigned\nsigned boxes.corp.test:8443\n", done.stderr


def test_the_default_domain_resolves_and_the_bundle_keeps_the_hosts_roots(server):
    assert {found[4][0] for found in socket.getaddrinfo("1-iabc.hullbox.localhost", 1)} <= {"127.0.0.1", "::1"}
    ours = ssl.create_default_context(cafile=server.env["SSL_CERT_FILE"]).get_ca_certs(binary_form=True)
    hosts = ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt").get_ca_certs(binary_form=True)
    assert set(ours) - set(hosts) == {ssl.PEM_cert_to_DER_cert((server.layout.tls / "ca.pem").read_text())}
    assert set(hosts) < set(ours)
    assert [
        path.name
        for path in server.layout.tls.iterdir()
        if "PRIVATE" in path.read_text() and path.stat().st_mode & 0o077
    ] == []


def test_a_silent_or_broken_handshake_holds_up_nobody(server):
    with (
        socket.create_connection(("localhost", server.port)),
        socket.create_connection(("localhost", server.port)) as bad,
    ):
        bad.sendall(b"\x16 is not TLS" * 10)
        assert server.is_healthy()


def test_the_operators_certificate_is_served(own_server, tmp_path):
    names = certificates.ServerNames("mine.localhost", "localhost")
    authority = certificates.new_authority(names)
    key, marker, rest = certificates.issue(authority, names).partition("-----BEGIN CERTIFICATE")
    for name, text in (("key", key), ("chain", marker + rest), ("other", authority)):
        (tmp_path / name).write_text(text)

    mismatched = {"tls_cert_path": tmp_path / "chain", "tls_key_path": tmp_path / "other", "listen": "localhost:0"}
    assert (
        "are not a certificate chain and its key"
        in hullbox("serve", data_dir=own_server.layout.root, **mismatched).stderr
    )
    own_server.start(tls_cert_path=tmp_path / "chain", tls_key_path=tmp_path / "key")

    assert "SSL_CERT_FILE" not in own_server.env
    context = ssl.create_default_context(cadata=certificates.certificate_of(authority))
    with context.wrap_socket(
        socket.create_connection(("localhost", own_server.port)), server_hostname="a.mine.localhost"
    ) as tls:
        tls.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert tls.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    ("public_url", "url", "domain"),
    [
        (None, "http://localhost:4855", "hullbox.localhost:4855"),
        (" HTTPS://Boxes.Example.com.:443/ ", "https://boxes.example.com", "boxes.example.com"),
        ("http://bücher.example", "http://xn--bcher-kva.example", "xn--bcher-kva.example:80"),
        ("http://localhost:9000", "http://localhost:9000", "hullbox.localhost:9000"),
        ("https://[2001:db8::1]:8443", "https://[2001:db8::1]:8443", "hullbox.localhost:8443"),
    ],
)
def test_the_public_url_decides_the_url_and_the_domain(public_url, url, domain):
    endpoint = Endpoint.of(Address("0.0.0.0", 4855), public_url and parse_public_url(public_url))
    assert (endpoint.url, endpoint.domain) == (url, domain)


@pytest.mark.parametrize(
    "text", ["example.com", "ftp://a.test", "https://a.test/api", "https://*.a.test", "http://a:b", "http://"]
)
def test_a_wrong_public_url_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a URL such as|has a path"):
        parse_public_url(text)
