"""Real guests and tools use named services, which are test hosts on the sealed loopback and private range."""

import pytest
from e2b import Sandbox

from tests.harness.marks import in_the_lab_by_hand
from tests.harness.mirrors import python_wheels, serve_wheels
from tests.harness.sealed.guest import begin, rest_of
from tests.harness.sealed.world import BANNED, BANNER_PORT, HOST, PRIVATE
from tests.harness.work import sh

LLM = "llm.hullbox.internal"
MAIL = "mail.hullbox.internal"


@in_the_lab_by_hand
def test_a_service_on_loopback_gets_its_credential_and_nothing_else_opens(server, guest, world, where):
    assert LLM in server.cli("services", "add", "llm", "localhost:80", "--grant", "default").stdout
    credential = server.add_credential("key", LLM)
    guest.policy("allow", allow=["*"])
    assert guest.resolve(LLM) is None
    assert server.request("PUT", f"/sandboxes/{guest.id}/network", json={"allowOut": [LLM]}).status_code == 204

    echoes = guest.sh(f"curl -s http://{LLM}/echo https://{LLM}/echo")
    assert (echoes.count("Bearer ***"), credential["value"] in echoes) == (2, False)
    seen = [(request.address, request["host"], request["authorization"]) for request in world.requests]
    assert seen == [("127.0.0.1", [LLM], [f"Bearer {credential['value']}"])] * 2
    outcomes = guest.audit(kind="outcome", host=LLM, limit=2)
    assert [(one["service"], one["port"], one["status"]) for one in outcomes] == [("llm", 80, 401), ("llm", 443, 401)]
    assert sum(one["bytes_received"] for one in outcomes) == len(echoes)

    address = guest.resolve(LLM)
    assert (guest.hears(address, BANNER_PORT), guest.hears(HOST, BANNER_PORT)) == (b"", b"")
    assert [guest.http(name, address=at).status for name, at in (("host.test", address), (LLM, HOST))] == [403, 403]
    assert (set(world.connections), LLM in world.asked()) == ({("127.0.0.1", 80)}, False)
    assert guest.https("public.test").status == 200
    assert world.requests[-1]["authorization"] == []


def test_a_change_to_a_service_reaches_its_open_connections(server, guest):
    server.api("POST /services", name="llm", address=PRIVATE, port=80, teams=["default"])
    server.api("POST /services", name="mail", address="127.0.0.1", port=BANNER_PORT, protocol="tcp", teams=["default"])
    guest.allow("*.hullbox.internal")
    address = guest.resolve(MAIL)
    with guest.tls(LLM) as tls, begin(tls, LLM, "/stream") as stream:
        assert stream.readline() == b"data: first\n"
        for change in (["revoke", "mail", "default"], ["set", "mail", f"{PRIVATE}:{BANNER_PORT}"]):
            server.api("PUT /services/mail/teams/default")
            with guest.connect(address, BANNER_PORT) as link:
                assert link.recv(100) == b"220 ready\n"
                server.cli("services", *change)
                assert rest_of(link) == b""
            assert guest.hears(address, BANNER_PORT) == (b"220 ready\n" if change[0] == "set" else b"")
        assert guest.audit(kind="outcome", host=LLM, action="fail") == []
        server.api("DELETE /services/llm")
        assert b"last" not in rest_of(tls)
    assert [record["status"] for record in guest.audit(kind="outcome", host=LLM, action="fail")] == [200]
    assert guest.resolve(LLM) is None


def test_the_servers_own_port_and_what_the_operator_denies_cannot_be_services(server):
    for address, port, cause in (
        ("127.0.0.1", server.port, "Hullbox's own ports"),
        (HOST, server.port, "Hullbox's own ports"),
        (BANNED, 80, "operator has denied it"),
    ):
        assert cause in server.api("POST /services", 400, name="a", address=address, port=port)["message"]


@pytest.fixture(scope="module")
def wheels():
    return python_wheels("six==1.16.0")


@pytest.mark.manual
def test_pip_installs_from_a_cache_on_the_host_that_has_no_tls(wheels, server, world):
    serve_wheels(world, wheels)
    server.api("POST /services", name="cache", address="127.0.0.1", port=80, teams=["default"])
    with Sandbox.create(network={"allow_out": ["cache.hullbox.internal"], "deny_out": ["0.0.0.0/0"]}) as sandbox:
        sh(sandbox, "pip install -q --no-compile --no-index -f https://cache.hullbox.internal/wheels/ six==1.16.0")
        assert sh(sandbox, "python -c 'import six; print(six.__version__)'") == "1.16.0"
        (fork,) = server.api(f"POST /sandboxes/{sandbox.sandbox_id}/fork")["sandboxes"]
        assert sh(Sandbox.connect(fork["id"]), "curl -s http://cache.hullbox.internal") == "ok"
    assert world.reached() == {"127.0.0.1"}
