"""Credentials reach their hosts, and nothing else."""

import base64
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from e2b import Sandbox

from tests.harness.sealed.guest import Guest, Http2, begin, exchange, rest_of
from tests.harness.sealed.world import BANNER_PORT, ECHO, OTHER_TLS_PORT, A
from tests.harness.server import hullbox
from tests.harness.teams import key_of_another_team
from tests.harness.work import sh

WEBSOCKET = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]


def sent(world, header="authorization"):
    return [" ".join(request[header]) for request in world.requests]


def rule(host, **headers):
    return {"rules": {host: [{"transform": {"headers": headers}}]}}


def fork(guest, count=1):
    reply = guest.server.request("POST", f"/sandboxes/{guest.id}/fork", json={"count": count, "timeout": 1200})
    return [
        Guest(guest.server, guest.world, Sandbox.connect(result["sandbox"]["sandboxID"])) for result in reply.json()
    ]


def test_a_team_credential_from_the_command_line_works_for_the_pinned_sdk(server, world):
    def cli(*arguments, value=None):
        done = hullbox("credentials", *arguments, "--data-dir", server.layout.root, input=value)
        assert done.returncode == 0, done.stderr
        return done.stdout

    cli("add", "API", "--host", "a.test", "--rate-limit", "100/minute", value="first-value\n")
    sandbox = Sandbox.create(network={"allow_out": ["a.test"], "deny_out": ["0.0.0.0/0"]})
    call = "curl -fsS -H 'Authorization: Bearer placeholder' https://a.test/"
    assert sh(sandbox, call) == "ok"
    assert cli("rotate", "api", value="\ufeffsecond-value\r\n") == "api is at version 2.\n"
    assert cli("rotate-key") == "Encrypted 1 credential(s) under a new key.\n"
    assert sh(sandbox, call) == "ok"
    assert cli("list").splitlines()[1].split()[1:] == ["api", "team", "2", "100/60s", "a.test"]
    cli("revoke", "api")
    assert sh(sandbox, call) == "ok"
    assert sent(world) == ["Bearer first-value", "Bearer second-value", "Bearer placeholder"]
    failed = hullbox(
        "credentials", "add", "x", "--host", "https://a.test/v1", "--data-dir", server.layout.root, input="v"
    )
    assert (failed.returncode, "Write only its host, as 'a.test'" in failed.stderr) == (1, True)


@pytest.mark.lab
def test_a_credential_goes_only_over_tls_to_its_host_port_method_and_path(server, guest, world):
    value = server.add_credential("key", "a.test", methods=["GET"], paths=["/v1/*"])["value"]
    other = server.add_credential("other", f"e.test:{OTHER_TLS_PORT}")["value"]
    guest.policy("allow")
    assert guest.https("a.test", "/v1/x").status == 200
    assert guest.http("a.test", "/v1/x").status == 200
    assert guest.https("a.test", "/v10").status == guest.https("a.test", "/v1/x", method="POST").status == 200
    for name in ("a.test", "e.test"):
        with guest.tls(name, port=OTHER_TLS_PORT) as tls:
            assert exchange(tls, f"{name}:{OTHER_TLS_PORT}", "/v1/x").status == 200
    with guest.tls("e.test") as tls:
        exchange(tls, "a.test", "/v1/x")
    assert (
        guest.https("a.test", "/v1/x", address=ECHO).status == guest.http("a.test", "/v1/x", address=ECHO).status == 403
    )
    assert sent(world) == [f"Bearer {value}", "", "", "", "", f"Bearer {other}", ""]


def test_the_binding_fixes_the_header_and_placeholders_are_never_expanded(server, guest, world):
    basic = server.add_credential("basic", "a.test", username="git")["value"]
    custom = server.add_credential("custom", "e.test", header="X-Key", template="token {value}")["value"]
    for refused in ("a\r\nX-Other: b", "", " padded"):
        assert "The value" in server.add_credential("bad", "a.test", value=refused, expect=400)["message"]
    guest.allow("a.test", "e.test")
    marks = "${e2b.secrets.basic}${credentials.basic}"
    guest.https("a.test", f"/?{marks}", method="POST", headers=[f"User-Agent: {marks}"], body=marks.encode())
    guest.https("e.test")
    first, second = world.requests
    assert (first.target, first["user-agent"], first.body) == (f"/?{marks}", [marks], marks.encode())
    assert first["authorization"] == ["Basic " + base64.b64encode(f"git:{basic}".encode()).decode()]
    assert (second["x-key"], second["authorization"]) == ([f"token {custom}"], [])


def test_e2b_rules_set_headers_and_use_e2b_secrets(server, new_guest, world):
    secret = server.request("POST", "/secrets", json={"name": "Token", "value": "s3cret-one"}).json()
    network = rule("*.test", Plain="wide")
    network["rules"] |= rule("E.test", Plain="exact", Authorization=f"Bearer {secret['placeholder']}")["rules"]
    guest = new_guest(network=network)
    for get in (guest.https, guest.http):
        for name in ("a.test", "e.test"):
            get(name, headers=["Plain: the guest's"])
    assert sent(world, "plain") == ["wide", "exact", "wide", "exact"]
    assert sent(world) == ["", "Bearer s3cret-one", "", ""]
    assert b"s3cret" not in guest.https("e.test", "/echo").body
    shown = server.request("GET", f"/sandboxes/{guest.id}").json()["network"]["rules"]["e.test"]
    assert shown == [{"transform": {"headers": {"Plain": "exact", "Authorization": "Bearer ${e2b.secrets.token}"}}}]

    server.request("POST", "/secrets/token", json={"value": "s3cret-two"})
    guest.https("e.test")
    server.request("DELETE", f"/secrets/{secret['secretID']}")
    assert b"needs the credential token, which is gone" in guest.https("e.test").body
    assert sent(world)[-1] == "Bearer s3cret-two"


@pytest.mark.parametrize("form", [{}, {"username": "user"}])
def test_echoes_are_scrubbed(server, guest, world, form):
    value = server.add_credential("key", "e.test", **form)["value"]
    guest.allow("e.test")
    received = []
    with guest.tls("e.test") as tls:
        tls.sendall(
            b"".join(
                b"GET /echo/%s HTTP/1.1\r\nHost: e.test\r\nRange: bytes=7-12\r\n\r\n" % way
                for way in (b"all", b"gzip", b"split", b"range")
            )
        )
        received.append(rest_of(tls))
    with guest.tls("e.test", protocols=["h2"]) as tls:
        client = Http2(tls)
        streams = client.finish(
            *(client.start("e.test", f"/echo/{way}") for way in ("all", "gzip", "split", "range", "brotli"))
        )
        received.append(repr(streams).encode())
    assert [stream[":status"] for stream in streams] == ["401", "200", "200", "502", "502"]
    scheme, _, token = world.requests[0]["authorization"][0].partition(" ")
    assert streams[1]["body"] == streams[2]["body"] == f"<{scheme} {'*' * len(token)}>".encode()
    assert (streams[2]["x-echo"], received[0].count(b"HTTP/1.1 "), sent(world, "range")[0]) == (
        f"{scheme} {'*' * len(token)}",
        4,
        "",
    )
    whole = f"{scheme} {token}".encode()
    for telling in (
        value[8:20].encode(),
        token[12:24].encode(),
        *(base64.b64encode(pad + whole)[24:36] for pad in (b"", b"x")),
    ):
        assert [telling in data for data in received] == [False, False]
    assert [guest.https("e.test", "/echo/brotli").status, guest.https("e.test", method="TRACE").status] == [502, 403]


def test_a_stream_is_not_held_back_by_the_scrubber(server, guest, world):
    server.add_credential("key", "a.test")
    guest.allow("a.test")
    with guest.tls("a.test") as tls, begin(tls, "a.test", "/stream") as stream:
        assert stream.read1() == b"data: first\n\n"
        world.released.set()
        assert stream.read() == b"data: last\n\n"


def test_a_guests_own_credentials_do_not_reach_a_bound_host(server, guest, world):
    value = server.add_credential("key", "a.test", paths=["/bound"])["value"]
    guest.allow("a.test")
    foreign = [
        "Authorization: Bearer foreign",
        "authorization: foreign",
        "X-Api-Key: foreign",
        "Connection: Authorization",
    ]
    for get, target in ((guest.https, "/bound"), (guest.https, "/other"), (guest.http, "/bound")):
        assert get("a.test", target, headers=foreign).status == 200
    assert (sent(world), "foreign" in repr(world.requests)) == ([f"Bearer {value}", "", ""], False)


def test_a_websocket_gets_a_credential_only_if_that_is_enabled(server, guest, world):
    made = server.add_credential("key", "a.test")
    guest.allow("a.test")
    assert b"not enabled for WebSockets" in guest.https("a.test", "/switch", headers=WEBSOCKET).body
    server.request("PATCH", "/v1/credentials/key", json={"websocket": True})
    with guest.tls("a.test") as tls:
        assert begin(tls, "a.test", "/switch", headers=WEBSOCKET).status == 101
        server.request("PATCH", "/v1/credentials/key", json={"websocket": False})
        assert rest_of(tls) == b""
    assert sent(world) == [f"Bearer {made['value']}"]


def command_lines_and_environments(server):
    supervisor = psutil.Process(server.process.pid)
    found = {}
    for process in (supervisor, *supervisor.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):  # Refilling a pool runs programs that end at once.
            found[process.pid] = (process.cmdline(), process.environ())
    assert found.keys() >= {server.child(role).pid for role in ("front", "worker", "gateway")}
    return found


def holds(path, needle):
    with path.open("rb") as file:
        size, end = os.fstat(file.fileno()).st_size, 0
        if not size:
            return False
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            while end < size:
                try:
                    start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                except OSError:
                    break
                if content.find(needle, start, end := os.lseek(file.fileno(), start, os.SEEK_HOLE)) >= 0:
                    return True
    return False


def test_no_copy_of_a_credential_is_in_the_guest_on_disk_in_a_log_or_in_a_reply(server, world):
    made = server.add_credential("key", "e.test")
    canary, decoy = made["value"][8:].encode(), os.urandom(12).hex()
    sandbox = server.create()
    sh(
        sandbox,
        f"curl -si 'https://e.test/echo?token={decoy}' -H 'X-Decoy: {decoy}' | tee /dev/shm/reply >reply; "
        f"echo {decoy} | tee /dev/shm/decoy >decoy; sync",
    )
    assert sent(world) == [f"Bearer {made['value']}"]
    sandbox.create_snapshot()
    listings = repr(command_lines_and_environments(server))
    jail = [path for path in server.layout.storage.glob(f"vms/{sandbox.sandbox_id}/*") if path.is_file()]
    assert not any(holds(path, canary) for path in jail)
    sandbox.pause()

    paths = (
        "/v1/credentials",
        "/v1/credentials/key",
        "/secrets",
        "/secrets/key",
        "/v1/audit?limit=1000",
        f"/sandboxes/{sandbox.sandbox_id}",
    )
    replies = [server.request("GET", path).raise_for_status().text for path in paths]
    assert [canary.decode() in text for text in (listings, server.log, *replies)] == [False] * 8
    assert decoy not in replies[4]
    folders = (server.layout.state, server.layout.keys, server.layout.gateway_state)
    saved = [path for kind in ("suspended", "snapshots") for path in server.layout.storage.glob(f"{kind}/*/*")]
    stored = [path for folder in folders for path in folder.iterdir()] + saved
    assert [path for path in stored if holds(path, canary)] == []
    # The search can find what is there.
    assert {path.name for path in saved if path.parent.name == sandbox.sandbox_id and holds(path, decoy.encode())} == {
        "memory",
        "disk",
    }


def test_the_narrowest_scope_wins_and_can_only_narrow(server, guest, new_guest, world):
    shared = server.add_credential("key", "a.test", "e.test", scope="installation")
    other_team, sibling = key_of_another_team(server), new_guest()
    guest.policy("allow")
    server.add_credential("theirs", "a.test", header="X-Key", key=other_team)
    server.add_credential("mine", scope="installation", hosts=["b.test"], key=other_team, expect=403)
    server.add_credential("key", "a.test", sandbox_id=guest.id, key=other_team, expect=404)
    assert server.request("DELETE", f"/v1/credentials/{shared['id']}", key=other_team).status_code == 403
    for wider in ({"hosts": ["b.test"]}, {"hosts": ["*.test"]}, {"hosts": ["a.test"], "header": "User-Agent"}):
        server.add_credential("key", value=None, expect=400, **wider)
    server.add_credential("key", "a.test", value=None)
    own = server.add_credential("key", sandbox_id=sibling.id)
    server.add_credential("private", sandbox_id=sibling.id)

    for asker in (guest, sibling):
        for name in ("a.test", "e.test"):
            asker.https(name)
    assert sent(world) == [f"Bearer {shared['value']}", "", f"Bearer {own['value']}", ""]
    assert sent(world, "x-key") == [""] * 4
    for name, host, cause in (
        ("private", "b.test", "does not exist"),
        ("theirs", "a.test", "does not exist"),
        ("key", "b.test", "not bound to that host"),
    ):
        body = rule(host, Authorization=f"Bearer ${{e2b.secrets.{name}}}")
        assert cause in server.request("PUT", f"/sandboxes/{guest.id}/network", json=body).json()["message"]
    (theirs,) = server.request("GET", "/secrets", key=other_team).json()
    assert server.request("GET", f"/v1/credentials/{theirs['secretID']}").status_code == 404
    assert server.request("DELETE", "/secrets/theirs", key=other_team).status_code == 204


def test_a_rate_limit_is_shared_by_forks_and_streams_and_nothing_refills_it(server, new_guest, world):
    source = new_guest()
    server.add_credential("key", "a.test", rate_limit={"requests": 25, "seconds": 3600})
    server.add_credential("key", value=None, sandbox_id=source.id, rate_limit={"requests": 20, "seconds": 3600})

    def burst(guest, count=5):
        with guest.tls("a.test", protocols=["h2"]) as tls:
            client = Http2(tls)
            return [stream[":status"] for stream in client.finish(*(client.start("a.test") for _ in range(count)))]

    with ThreadPoolExecutor(10) as pool:
        statuses = [status for some in pool.map(burst, fork(source, 10)) for status in some]
    assert (statuses.count("200"), statuses.count("429"), len(world.requests)) == (20, 30, 20)
    source.sandbox.pause()
    source.sandbox.connect()
    refused = source.https("a.test")
    assert (refused.status, 3000 < int(refused.headers["retry-after"]) <= 3600) == (429, True)
    assert sorted(burst(new_guest(), 7)) == ["200"] * 5 + ["429"] * 2


def test_changes_reach_open_connections(server, guest, world):
    first = server.add_credential("key", "e.test")["value"]
    guest.allow("a.test", "sa.test", "e.test", f"{A}:{BANNER_PORT}", "b.test")
    download, kept, websocket, keyed = (guest.tls(name) for name in ("a.test", "sa.test", "b.test", "e.test"))
    raw = guest.connect(A, BANNER_PORT)
    with download, kept, websocket, keyed, raw:
        streams = [begin(tls, name, "/stream") for tls, name in ((download, "a.test"), (kept, "sa.test"))]
        assert (begin(websocket, "b.test", "/switch", headers=WEBSOCKET).status, raw.recv(100)) == (101, b"220 ready\n")
        exchange(keyed, "e.test")
        server.request("PATCH", "/v1/credentials/key", json={"value": "second-value"})
        exchange(keyed, "e.test")
        assert sent(world)[-2:] == [f"Bearer {first}", "Bearer second-value"]

        guest.allow("sa.test", "e.test")
        gateways = [one for one in psutil.Process(server.process.pid).children() if one.cmdline()[-1:] == ["gateway"]]
        assert {link.raddr.ip for one in gateways for link in one.net_connections("tcp") if link.raddr} == {
            "198.51.100.12",
            ECHO,
        }
        server.request("DELETE", "/v1/credentials/key")
        world.released.set()
        assert [b"last" in rest_of(link) for link in (download, websocket, raw, keyed)] == [False] * 4
        assert streams[1].read() == b"data: first\n\ndata: last\n\n"


def test_a_tunnel_is_closed_when_a_credential_is_bound_to_its_host(server, guest, world):
    guest.policy("allow")
    with guest.tls("a.test") as tunnel, guest.tls("e.test") as other, guest.connect(ECHO, 80) as plain:
        exchange(plain, "e.test")
        server.add_credential("old", "a.test")
        newer = server.add_credential("new", "a.test")["value"]
        assert (rest_of(tunnel), exchange(other, "e.test").status) == (b"", 200)
        assert exchange(plain, "e.test:8080", headers=["X-Forwarded-Host: untouched"]).status == 200
    guest.https("a.test")
    assert (sent(world, "x-forwarded-host")[-2], sent(world)[-1]) == ("untouched", f"Bearer {newer}")


def test_copies_get_their_own_identity_fresh_connections_and_todays_rights(server, new_guest, world):
    world.names["cached.test"] = A
    source = new_guest()
    made = server.add_credential("key", "a.test")
    own = server.add_credential("own", "e.test", sandbox_id=source.id)
    source.allow("a.test", "e.test", "cached.test", f"{A}:{BANNER_PORT}")
    assert source.resolve("cached.test") == A
    holder = source.sandbox.commands.run(
        f"exec 3<>/dev/tcp/{A}/{BANNER_PORT}; read <&3; echo open; read; echo again >&3; read <&3 || echo reset",
        background=True,
        stdin=True,
        timeout=0,
    )
    next(iter(holder))
    snapshot_id = source.sandbox.create_snapshot().snapshot_id
    one, two = fork(source, 2)
    server.request("DELETE", f"/v1/credentials/{made['id']}")
    world.names["cached.test"] = ECHO
    source.sandbox.kill()
    two.allow("e.test")

    again = one.sandbox.commands.connect(holder.pid)
    one.sandbox.commands.send_stdin(holder.pid, "\n")
    assert again.wait().stdout == "reset\n"
    assert [guest.https("a.test", address=A).status for guest in (one, two)] == [200, 403]
    assert (one.https("cached.test", address=A).status, two.https("e.test").status) == (200, 200)
    assert [{record["action"] for record in guest.audit(host="a.test")} for guest in (one, two)] == [
        {"allow"},
        {"deny"},
    ]
    restored = Guest(
        server, world, server.create(templateID=snapshot_id, network={"denyOut": ["0.0.0.0/0"], "allowOut": ["e.test"]})
    )
    assert (restored.https("a.test", address=A).status, restored.https("e.test").status) == (403, 200)
    assert sent(world) == ["", "", f"Bearer {own['value']}", ""]


def test_a_grant_that_is_too_large_closes_that_sandboxs_network_and_no_other(server, guest, new_guest):
    guest.allow("a.test")
    server.add_credential("large", value="x" * 16_000)
    greedy = new_guest()
    greedy.policy(
        "allow", headers={f"{n}x.test": {f"H{m}": "${credentials.large}" for m in range(50)} for n in range(10)}
    )
    assert server.messages(greedy.id)[-1].startswith("The sandbox's network is closed")
    assert [asker.https("a.test", address=A).status for asker in (greedy, guest)] == [403, 200]
