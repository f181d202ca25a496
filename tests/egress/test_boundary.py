"""What can leave a sandbox at all, and DNS."""

import json
import socket

import dns.edns
import dns.message
import dns.rcode
import dns.rrset
import pytest

from hullbox.guest.protocol import GUEST_ADDRESS, HOST_ADDRESS
from hullbox.host import programs
from hullbox.worker.vm.network import GUEST_MAC, TAP_MAC
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.sealed.guest import begin, exchange, rest_of
from tests.harness.sealed.world import BANNED, BANNER_PORT, DNS, HOST, OTHER_DNS, PRIVATE, PUBLIC, SHARED, A, B
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit

READY = b"220 ready\n"
CLOSED = {"denyOut": ["0.0.0.0/0"]}
# Docker connects a container in the same way.
ADD_CONTAINER_NETWORK = """set -e
ip netns add inner
ip link add outer type veth peer eth0 netns inner
ip address add 172.17.0.1/24 dev outer
ip link set outer up
ip -n inner address add 172.17.0.2/24 dev eth0
ip -n inner link set eth0 up
ip -n inner route add default via 172.17.0.1
echo 1 >/proc/sys/net/ipv4/ip_forward
iptables -t nat -A POSTROUTING -s 172.17.0.0/24 -j MASQUERADE
"""
FORGE = f"""
import socket, struct
def frame(name, source="{GUEST_ADDRESS}", mac="{GUEST_MAC}", tag=b""):
    query = b"\\0\\1\\1\\0\\0\\1" + bytes(6) + bytes([len(name)]) + name.encode() + b"\\4wild\\4test\\0\\0\\1\\0\\1"
    udp = struct.pack("!HHHH", 5000, 53, 8 + len(query), 0) + query
    ends = map(socket.inet_aton, (source, "{HOST_ADDRESS}"))
    ip = struct.pack("!BBHIBBH4s4s", 69, 0, 20 + len(udp), 0, 64, 17, 0, *ends)
    total = sum(struct.unpack("!10H", ip))
    ip = ip[:10] + struct.pack("!H", ~(total + (total >> 16)) & 65535) + ip[12:]
    return bytes.fromhex(("{TAP_MAC}" + mac).replace(":", "")) + tag + b"\\x08\\0" + ip + udp
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
for sent in (
    frame("address", source="198.51.100.77"), frame("mac", mac="06:00:00:00:00:99"),
    frame("vlan", tag=b"\\x81\\0\\0\\7"), frame("priority", tag=b"\\x81\\0\\0\\0"), frame("honest"),
):
    link.send(sent)
"""


def counted(guest, family, counter):
    with guest.namespace() as namespace, namespace.entered():
        listed = json.loads(programs.run("nft", "--json", "list", "counter", family, "hullbox", counter))
    return listed["nftables"][-1]["counter"]["packets"]


@pytest.mark.lab
def test_the_default_is_the_public_internet_untouched_and_nothing_private(new_guest, world):
    guest = new_guest()
    with guest.tls("public.test") as tls:
        assert not guest.is_terminated(tls)
    assert (guest.http("public.test").status, guest.hears(PUBLIC, BANNER_PORT)) == (200, READY)
    assert (guest.resolve("private.test"), guest.hears(PRIVATE, BANNER_PORT)) == (None, b"")
    assert b"private address" in guest.http(PRIVATE, address=PRIVATE).body
    assert world.reached() == {PUBLIC}


def test_a_container_in_the_guest_is_held_to_the_same_policy(new_guest, world):
    guest = new_guest(network=CLOSED | {"allowOut": [A]})
    sh(guest.sandbox, ADD_CONTAINER_NETWORK, user="root")
    for address in (A, B):
        sh(guest.sandbox, f"ip netns exec inner curl -s --max-time 60 http://{address}/ || true", user="root")
    assert world.reached() == {A}


@pytest.mark.parametrize("closed", [{"allow_internet_access": False}, {"network": CLOSED | {"allowOut": []}}])
def test_an_empty_allowlist_grants_nothing_and_an_invalid_update_changes_nothing(server, new_guest, world, closed):
    guest = new_guest(**closed)
    assert (guest.resolve("a.test"), guest.hears(A, BANNER_PORT), guest.https("b.test", address=B).status) == (
        None,
        b"",
        403,
    )
    assert (world.connections, world.queries) == ([], [])

    path = f"/sandboxes/{guest.id}/network"
    assert server.request("PUT", path, json=CLOSED | {"allowOut": [" A.Test. ", "Bücher.test"]}).status_code == 204
    for invalid, cause in [
        (CLOSED | {"allowOut": ["b.test", "not a host"]}, "network.allowOut[1]: 'not a host' is not"),
        (CLOSED | {"allowOut": ["https://b.test/path"]}, "Write only its host, as 'b.test'"),
        ({"denyOut": ["b.test"]}, "network.denyOut[0]: 'b.test' must be an address"),
        ({"allowOut": ["b.test"]}, "must hold 0.0.0.0/0"),
        ({"rules": {"b.test": [{"transform": {"headers": {"X": "${e2b.secrets.none}"}}}]}}, "'none', which does not"),
        ({"rules": {"b.test": [{"transform": {"headers": {"X": "a\r\nY: b"}}}]}}, "line break"),
        ({"dnsServers": ["dns.test"]}, "network.dnsServers[0]"),
    ]:
        refused = server.request("PUT", path, json=invalid)
        assert (refused.status_code, cause in refused.json()["message"]) == (400, True), refused.text
    assert server.request("GET", f"/sandboxes/{guest.id}").json()["network"]["allowOut"] == [
        "a.test",
        "xn--bcher-kva.test",
    ]
    assert [guest.https(name, address=at).status for name, at in (("xn--bcher-kva.test", A), ("b.test", B))] == [
        200,
        403,
    ]
    assert world.reached() == {A}


def test_an_allowed_address_beats_a_denied_range_and_the_operator_beats_both(guest, world):
    guest.policy("allow", allow=[A, BANNED, "banned.test", "10.0.0.0/8"], deny=["198.51.100.0/24"])
    assert [guest.hears(at, BANNER_PORT) for at in (A, B, PUBLIC, BANNED, PRIVATE)] == [READY, b"", READY, b"", b""]
    assert (guest.resolve("banned.test"), guest.https("banned.test", address=BANNED).status) == (None, 403)
    assert (world.reached(), world.requests) == ({A, PUBLIC}, [])


@in_the_lab_by_hand
def test_nothing_slips_out_during_a_start_a_wake_an_update_or_the_gateways_death(server, new_guest, world, where):
    source = new_guest()
    probe = f"(exec 3<>/dev/tcp/{{}}/{BANNER_PORT} && read -t 1 <&3)"
    source.sh(f"while :; do {probe.format(B)}; {probe.format(A)}; sleep 0.05; done >/dev/null 2>&1 &")
    wait_until(lambda: world.reached() == {A, B}, "the probe runs")
    snapshot_id = source.sandbox.create_snapshot().snapshot_id
    source.sandbox.kill()

    def goes_on():
        seen = len(world.connections)
        wait_until(lambda: len(world.connections) > seen + 1, "the probe reaches what is allowed")

    world.reset()
    sandbox = server.create(templateID=snapshot_id, network=CLOSED | {"allowOut": [A]})
    goes_on()
    sandbox.pause()
    sandbox.connect()
    goes_on()
    for _ in range(10):
        server.request("PUT", f"/sandboxes/{sandbox.sandbox_id}/network", json=CLOSED | {"allowOut": [A]})
    for role in ("worker", "gateway"):
        (victim := server.child(role)).kill()
        wait_until(lambda: server.child(role) not in (None, victim) and server.is_healthy(), "it is back")  # noqa: B023
        goes_on()
    assert world.reached() == {A}


def test_the_gateway_has_no_privileges_and_cannot_read_the_database(server):
    gateway, front = server.child("gateway"), server.child("front")
    assert len({0, *gateway.uids(), *front.uids()}) == 3
    for folder in (server.layout.state, server.layout.keys):
        assert (folder.stat().st_uid, folder.stat().st_mode & 0o077) == (front.uids().real, 0)
    assert "CapEff:\t0000000000000000" in programs.run("cat", f"/proc/{gateway.pid}/status")


@pytest.mark.lab
def test_frames_with_another_address_or_mac_or_a_vlan_tag_are_dropped_and_counted(guest, world):
    guest.allow("*.wild.test")
    before = counted(guest, "netdev", "forged")
    guest.sh('python3 -IS -c "$FORGE"', envs={"FORGE": FORGE}, user="root")
    assert wait_until(world.asked, "the honest query arrives") == ["honest.wild.test"]
    assert counted(guest, "netdev", "forged") - before == 4


@pytest.mark.lab
def test_only_tcp_and_dns_leave_and_other_udp_is_rejected_at_once(guest, world):
    guest.policy("allow")
    before = counted(guest, "ip", "unserved"), counted(guest, "netdev", "forged")
    assert guest.datagram(A, 443, b"quic") == b""
    others = f"""import socket
for protocol, data in ((1, b"\\x08\\0\\xf7\\xff\\0\\0\\0\\0"), (47, bytes(8))):
    socket.socket(socket.AF_INET, socket.SOCK_RAW, protocol).sendto(data, ("{A}", 0))
socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM).sendto(b"\\x60" + bytes(39), ("eth0", 0x86dd, 0, 0, b"\\x33" * 6))"""
    with world.outside.entered():
        arrivals = [socket.socket(socket.AF_INET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, number) for number in (1, 47)]
    guest.sh('python3 -IS -c "$OTHERS"', envs={"OTHERS": others}, user="root")
    assert guest.https("a.test").status == 200
    assert (counted(guest, "ip", "unserved") - before[0], counted(guest, "netdev", "forged") - before[1]) == (3, 1)
    assert world.datagrams == []
    for raw in arrivals:
        with raw, pytest.raises(BlockingIOError):
            raw.recv(100)


@pytest.mark.lab
def test_no_path_leads_to_the_host_the_server_or_another_sandbox(server, guest, world):
    neighbour = server.create()
    word = start_counter(neighbour)
    guest.policy("allow", allow=["0.0.0.0/0", "*"])
    # 11.0.0.1 is the host's too, though it is in no special range.
    for address in (HOST, "10.9.0.1", "11.0.0.1", HOST_ADDRESS):
        assert guest.http("a.test", address=address).status == 403
        for port in (BANNER_PORT, server.port, 15001):
            assert guest.hears(address, port, b"GET /health HTTP/1.0\r\n\r\n") == b""
    published = neighbour.get_host(8000).partition(":")[0]
    assert (guest.resolve("host.test"), guest.resolve(published)) == (None, None)
    assert b"another sandbox" in guest.https(published, address=PUBLIC).body
    assert guest.hears(GUEST_ADDRESS, 8000) == b""
    assert (guest.https("a.test").status, world.reached()) == (200, {A})
    assert visit(server, neighbour.sandbox_id).text == f"{word} 1"


@pytest.mark.lab
def test_all_dns_ends_at_our_resolver_and_encrypted_dns_needs_a_rule(guest, world):
    guest.policy("allow")
    assert guest.ask("a.test", server=OTHER_DNS).answer[0][0].address == A
    with guest.connect(OTHER_DNS, 53) as link:
        link.sendall(dns.message.make_query("b.test", "A").to_wire(prepend_length=True))
        assert dns.message.from_wire(link.recv(4096)[2:]).answer[0][0].address == B
    assert (guest.hears(B, 853), guest.resolve("dns.google"), guest.https("dns.google", address=B).status) == (
        b"",
        None,
        403,
    )
    assert ({resolver for resolver, _ in world.queries}, world.connections) == ({DNS}, [])
    guest.policy("allow", allow=[f"{B}:853", "dns.google"])
    assert (guest.hears(B, 853), guest.https("dns.google").status) == (READY, 200)


def test_dns_carries_nothing_but_an_allowed_name(guest, world):
    guest.allow("a.test")
    denied = guest.ask("secret.b.test", use_edns=0)
    assert (denied.rcode(), denied.options[0].text) == (
        dns.rcode.NXDOMAIN,
        "Hullbox refused this name: it is not on the sandbox's allowlist",
    )
    for name, kind in (("a.test", "TXT"), ("a.test", "AAAA"), ("a.test", "HTTPS"), ("_http._tcp.a.test", "SRV")):
        assert ((empty := guest.ask(name, kind)).rcode(), empty.answer) == (dns.rcode.NOERROR, [])
    two = dns.message.make_query("a.test", "A")
    two.question += dns.message.make_query("secret.b.test", "A").question
    assert dns.message.from_wire(guest.datagram(HOST_ADDRESS, 53, two.to_wire())).rcode() == dns.rcode.FORMERR
    assert world.queries == []

    padded = guest.ask("A.tEsT", use_edns=0, options=[dns.edns.GenericOption(65001, b"secret")])
    assert padded.answer[0][0].address == A
    ((_, sent),) = world.queries
    assert (sent.question[0].to_text(), list(sent.options)) == ("a.test. IN A", [])


@in_the_lab_by_hand
def test_a_name_is_good_only_at_an_address_that_our_resolver_gave_for_it(server, world, where):
    sandbox = server.create(network=CLOSED | {"allowOut": ["a.test", "alias.test"]})
    script = f"""
        get() {{ curl -s -o /dev/null -w '%{{http_code}} ' "$@"; }}
        get https://a.test; get --resolve a.test:443:{B} https://a.test
        echo {B} a.test >>/etc/hosts; curl -s http://a.test
    """
    statuses, _, body = sh(sandbox, script, user="root").partition(" {")
    assert (statuses, json.loads("{" + body)["error"]) == (
        "200 403",
        f"Hullbox refused a.test: {B} is not an address of that name",
    )
    assert world.reached() == {A}


def test_an_alias_gives_its_target_no_rights_and_a_guests_own_answers_count_for_nothing(guest, world):
    guest.allow("alias.test", "a.test")
    forged = dns.message.make_response(dns.message.make_query("a.test", "A"))
    forged.answer.append(dns.rrset.from_text("a.test.", 600, "IN", "A", B))
    with guest.connect(HOST_ADDRESS, 53, "udp") as link:
        link.sendall(forged.to_wire())
        assert guest.https("alias.test").status == 200
    assert (guest.resolve("sb.test"), guest.https("sb.test", address=SHARED).status) == (None, 403)
    assert (guest.https("a.test", address=B).status, world.reached(), len(world.requests)) == (403, {SHARED}, 1)


def test_allowing_a_name_allows_neither_its_address_nor_its_other_ports(guest, world):
    guest.allow("sa.test")
    assert (guest.resolve("sa.test"), guest.https("sa.test").status) == (SHARED, 200)
    assert [guest.https(name, address=SHARED).status for name in ("sb.test", SHARED)] == [403, 403]
    assert [guest.http(name, address=SHARED).status for name in ("sb.test", SHARED)] == [403, 403]
    assert [guest.hears(SHARED, port, b"\0raw bytes") for port in (443, BANNER_PORT, 8443)] == [b""] * 3
    assert (world.connections, len(world.requests)) == ([(SHARED, 443)], 1)


def test_a_name_that_turns_private_is_never_dialled(guest, world):
    guest.allow("flip.test")
    world.names["flip.test"] = A
    assert guest.https("flip.test").status == 200
    world.names["flip.test"] = PRIVATE
    assert (guest.resolve("flip.test"), guest.https("flip.test", address=PRIVATE).status) == (None, 403)
    assert (guest.https("flip.test", address=A).status, world.reached()) == (200, {A})


def test_one_form_of_a_name_decides_and_wildcards_match_whole_labels(guest, world):
    guest.allow("a.test", "*.wild.test")
    world.names |= {"xwild.test": A, "wild.test": A}
    assert [guest.http(name, address=A).status for name in ("A.TEST", "a.test.", "x.y.wild.test")] == [200] * 3
    assert [guest.http(name, address=A).status for name in ("xwild.test", "wild.test", "a.test.b.test")] == [403] * 3
    for name in ("a.test\0.b.test", "[a.test]", "b.test@a.test", "a%2etest", "ä.wild.test", "a.test..", "a .test"):
        assert guest.http(name, address=A).status == 400, name
    assert [request["host"] for request in world.requests] == [["a.test"], ["a.test"], ["x.y.wild.test"]]


def test_a_denied_name_is_refused_at_any_address_even_when_all_else_is_allowed(guest, world):
    guest.policy("allow", allow=[B, "b.test"], deny=["b.test"])
    assert (
        guest.resolve("b.test"),
        guest.https("B.test", address=B).status,
        guest.http("b.test", address=B).status,
    ) == (None, 403, 403)
    with guest.connect(A, 80) as link:
        assert [exchange(link, name).status for name in ("a.test", "b.test")] == [200, 421]
    assert (guest.https("a.test").status, world.reached(), len(world.requests)) == (200, {A}, 2)


def test_a_ttl_of_zero_works_and_a_stream_outlives_its_record(guest, world):
    guest.allow("brief.wild.test", "moved.test")
    world.ttl, world.names["moved.test"] = 0, A
    with guest.tls("moved.test") as tls, begin(tls, "moved.test", "/stream") as stream:
        world.names["moved.test"] = SHARED
        assert guest.resolve("moved.test") == SHARED
        guest.allow("moved.test")
        world.released.set()
        assert stream.read() == b"data: first\n\ndata: last\n\n"


def test_a_port_rule_carries_a_protocol_in_which_the_server_speaks_first(guest, world):
    guest.allow(f"a.test:{BANNER_PORT}", f"{B}:{BANNER_PORT}")
    for address in (guest.resolve("a.test"), B):
        with guest.connect(address, BANNER_PORT) as link:
            assert link.recv(100) == READY
            link.sendall(b"hello")
            link.shutdown(socket.SHUT_WR)
            assert rest_of(link) == b"hellobye after 5"
    assert (guest.https("a.test", address=A).status, guest.hears(SHARED, BANNER_PORT)) == (403, b"")
    assert world.reached() == {A, B}
