"""The audit log, the caps on one sandbox, and the operator's settings."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from hullbox.gateway.listeners import MAX_CONNECTIONS
from tests.harness.leftovers import assert_returns_to, holdings
from tests.harness.sealed.guest import Http2, exchange
from tests.harness.sealed.world import BANNER_PORT, BARE, ECHO, PRIVATE, PROXY, A, B
from tests.harness.server import HULLBOX, hullbox
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until


def test_each_decision_and_change_has_one_record(server, new_guest):
    guest = new_guest()
    version = guest.allow("a.test")["version"]
    made = server.add_credential("key", "a.test", paths=["/v1"], sandbox_id=guest.id)
    guest.https("a.test", "/v1/chat?token=hidden")
    guest.https("a.test", '/"quoted"', address=A)
    guest.resolve("b.test")
    guest.resolve("forged\\010line\\027.test")
    guest.hears(B, BANNER_PORT)
    guest.audit()
    server.request("DELETE", f"/v1/credentials/{made['id']}")

    records = guest.audit()
    assert [(record["kind"], record["action"], record["host"]) for record in records] == [
        ("policy", "update", None),
        ("credential", "create", None),
        ("dns", "allow", "a.test"),
        ("request", "inject", "a.test"),
        ("request", "allow", "a.test"),
        ("dns", "deny", "b.test"),
        ("dns", "deny", "forged\nline\x1b.test"),
        ("connection", "deny", None),
        ("credential", "revoke", None),
    ]
    varying = ("id", "at", "attempt_id", "duration_ms")
    injection = {name: value for name, value in records[3].items() if name not in varying}
    assert injection == {
        "outcome": "complete",
        "status": 200,
        "bytes_sent": 0,
        "bytes_received": 2,
        "sandbox_id": guest.id,
        "kind": "request",
        "action": "inject",
        "host": "a.test",
        "count": 1,
        "needs": "a.test",
        "address": A,
        "port": 443,
        "rule": "allow:a.test",
        "policy_version": version,
        "method": "GET",
        "path": "/v1/chat",
        "credential": "key",
        "credential_id": made["id"],
        "scope": "sandbox",
        "version": 1,
    }
    outcomes = [(one["attempt_id"], one["status"], one["bytes_received"]) for one in guest.audit(kind="outcome")]
    assert outcomes == [(record["attempt_id"], 200, 2) for record in records[3:5]]
    assert guest.audit(after=records[2]["id"], limit=2) == records[3:5]
    assert server.request(
        "GET", "/v1/audit", key=key_of_another_team(server), params={"sandbox_id": guest.id}
    ).json() == {"records": []}
    for typo in (["--action", "denied"], ["--sandbox", "nope"]):
        assert hullbox("audit", *typo, "--data-dir", server.layout.root).returncode == 1
    printed = hullbox("audit", "--sandbox", guest.id, "--data-dir", server.layout.root).stdout
    assert (len(printed.splitlines()), printed.isascii(), 'path="/\\"quoted' in printed) == (len(records), True, True)


def test_follow_prints_new_records_and_suggest_prints_an_allowlist_that_is_enough(server, new_guest, world):
    guest = new_guest(allow_internet_access=False)
    command = [HULLBOX, "audit", "--follow", "--json", "--sandbox", guest.id, "--data-dir", server.layout.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            for name in ("e.test", "private.test"):
                guest.resolve(name)
                assert json.loads(following.stdout.readline())["host"] == name
        finally:
            following.terminate()

    def work():
        guest.resolve("sa.test")
        return (
            guest.https("a.test").status,
            guest.hears(guest.resolve("b.test"), BANNER_PORT),
            guest.hears(PRIVATE, 80, b"\0")[:12],
        )

    guest = new_guest()
    guest.resolve("private.test")
    expected = work()
    guest.policy("allow", deny=["0.0.0.0/0"])
    guest.resolve("e.test")
    guest.hears("11.0.0.2", BANNER_PORT)
    printed = hullbox("audit", "--suggest", guest.id, "--data-dir", server.layout.root)
    assert printed.stderr == f"denied: 11.0.0.2:{BANNER_PORT}\ndenied: e.test\n"
    suggested = printed.stdout.split()
    assert suggested == [f"11.0.0.2:{BANNER_PORT}", "a.test", f"b.test:{BANNER_PORT}", "e.test"]
    guest.allow(*suggested)
    assert work() == expected
    assert "was not found" in hullbox("audit", "--suggest", "nothing", "--data-dir", server.layout.root).stderr


def test_a_connection_that_is_reset_or_fails_is_recorded(guest):
    guest.allow("a.test", "b.test", f"{BARE}:5432")
    script = f"""
import socket, struct
for host, port in ("a.test", 443), ("{ECHO}", 80):
    with socket.create_connection((host, port)) as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
"""
    seen = guest.audit(limit=1)[0]["id"]
    guest.sh('python3 -IS -c "$CODE"', envs={"CODE": script})
    guest.hears(BARE, 5432)
    guest.sh("curl -sk --pinnedpubkey sha256//AA== https://b.test || true")

    fields = {"action", "outcome"}

    def attempts():
        records = [record for record in guest.audit(after=seen) if record["kind"] != "dns"]
        return {(one[field], one["host"] or one["address"]) for one in records for field in one.keys() & fields}

    expected = {("allow", "a.test"), ("fail", "a.test"), ("allow", BARE), ("fail", BARE), ("allow", "b.test")}
    wait_until(lambda: attempts() >= expected, "every attempt is recorded")
    assert [record["port"] for record in guest.audit(after=seen, kind="connection") if record["address"] == ECHO] == [
        80
    ]


def test_a_flood_of_denials_is_summarised_and_none_goes_uncounted(new_guest):
    guest = new_guest(allow_internet_access=False)
    guest.sh(f"perl -MIO::Socket -e 'for (1..600) {{ $s = IO::Socket::INET->new(q({B}:25)) and <$s> }}'")
    records = guest.audit(action="deny")
    assert (sum(record["count"] for record in records), len(records) < 400) == (600, True)


def test_no_credential_is_sent_unless_its_use_is_recorded(server, guest, world):
    server.add_credential("key", "a.test")
    guest.allow("a.test")
    guest.resolve("a.test")
    with closing(sqlite3.connect(server.layout.gateway_database)) as ledger:
        ledger.execute("BEGIN IMMEDIATE")
        assert (guest.https("a.test", address=A).status, world.requests) == (503, [])
    assert guest.https("a.test").status == 200


def test_records_made_while_the_front_end_is_down_are_not_lost(server, guest):
    guest.allow("away.wild.test")
    (front := server.child("front")).send_signal(signal.SIGSTOP)
    assert guest.https("away.wild.test").status == 200
    for victim in (front, server.child("gateway")):
        victim.kill()
    wait_until(lambda: not front.is_running() and server.is_healthy(), "the server is back")
    assert [record["kind"] for record in guest.audit(host="away.wild.test")] == ["dns", "request"]


@pytest.mark.usefixtures("without_pools")
def test_a_sandbox_at_its_caps_leaves_its_neighbour_working_and_nothing_behind(server, guest, new_guest, world):
    guest.allow("a.test")
    guest.sh("curl -fs https://a.test")  # Each process opens a few descriptors for good when they are first needed.
    before, gateway = holdings(server), server.child("gateway")
    memory = gateway.memory_info().rss
    hog = new_guest()
    hog.allow("a.test", f"{A}:{BANNER_PORT}")
    with hog.tls("a.test", protocols=["h2"]) as tls:
        client = Http2(tls)
        for _ in range(2000):
            client.h2.reset_stream(client.start("a.test"))
        assert client.finish(client.start("a.test"))[0][":status"] == "200"
    # A connection that ends after the cap is reached would leave room for another.
    wait_until(
        lambda: (A, 443) not in [link.raddr for link in gateway.net_connections("tcp")], "the gateway has closed it too"
    )
    # The second half never finish a request's head. They come last, because the gateway soon closes such connections.
    script = f"""use IO::Socket; $| = 1; $SIG{{PIPE}} = 'IGNORE';
        for (1..{MAX_CONNECTIONS + 20}) {{
            push @held, $s = IO::Socket::INET->new('{A}:' . ($_ <= {MAX_CONNECTIONS // 2} ? {BANNER_PORT} : 80));
            print $s 'GET /' if $s }}
        print qq(full\\n); sleep"""
    next(
        iter(
            hog.sandbox.commands.run(
                'ulimit -n 2048; perl -e "$CODE"', envs={"CODE": script}, background=True, timeout=0
            )
        )
    )
    wait_until(lambda: any(record["rule"] == "limit" for record in hog.audit(action="deny")), "the cap is reached")
    assert (hog.hears(A, BANNER_PORT), guest.https("a.test").status) == (b"", 200)
    assert gateway.memory_info().rss - memory < 64 * 2**20
    hog.sandbox.kill()
    assert_returns_to(server, before)


def test_the_operators_proxy_passthrough_and_retention(server, guest, world):
    with closing(sqlite3.connect(server.layout.database)) as database, database:
        database.execute("UPDATE audit SET at = datetime(at, '-2 days') WHERE kind = 'policy'")
    for _ in range(5):
        guest.resolve("b.test")
    guest.audit()
    server.stop()
    settings = {
        "egress_deny": "sa.test, *.wild.test",
        "egress_tls_passthrough": "e.test",
        "audit_retention_days": 1,
        "audit_max_records": 3,
    }
    try:
        server.start(egress_proxy=f"http://me:p%40ss@{PROXY}:3128", egress_allow_private="198.51.100.0/24", **settings)
        assert [record["kind"] for record in server.request("GET", "/v1/audit?kind=dns").json()["records"]] == [
            "dns"
        ] * 3
        assert server.request("GET", "/v1/audit?kind=policy").json()["records"] == []
        guest.policy(allow=["a.test", "e.test", "sa.test", f"{A}:{BANNER_PORT}", "198.51.100.1"])
        assert (guest.resolve("sa.test"), b"operator" in guest.https("sa.test", address=A).body) == (None, True)
        with guest.tls("e.test") as tls:
            assert (guest.is_terminated(tls), exchange(tls, "e.test").status) == (False, 200)
        assert (guest.https("a.test").status, guest.hears(A, BANNER_PORT), guest.https("b.test", address=B).status) == (
            200,
            b"220 ready\n",
            403,
        )
        assert [head.split()[1] for head in world.proxied] == ["198.51.100.13:443", f"{A}:443", f"{A}:{BANNER_PORT}"]
        assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in world.proxied)
        # The operator can open the host, but never the server's own port.
        assert (
            guest.hears("198.51.100.1", BANNER_PORT),
            guest.hears("198.51.100.1", server.port, b"GET / HTTP/1.0\r\n\r\n"),
        ) == (b"220 ready\n", b"")
    finally:
        server.stop()
        server.start()
