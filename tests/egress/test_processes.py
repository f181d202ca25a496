"""A server with several gateway processes."""

import dns.message
import psutil
import pytest

from hullbox.guest.protocol import HOST_ADDRESS
from hullbox.rpc.gateway_group import process_for
from tests.harness.sealed.guest import Guest, exchange, rest_of
from tests.harness.sealed.server import SealedServer
from tests.harness.waiting import wait_until

QUERY = dns.message.make_query("a.test", "A").to_wire()


@pytest.fixture
def own(new_data_dir, world):
    server = SealedServer(new_data_dir(), world)
    try:
        with server.start(gateway_processes=2, pool_size=0).as_default():
            yield server
            server.kill_sandboxes()
    finally:
        server.stop()


def gateway_of(server, number):
    """Find the process by the socket on which it listens."""
    path = str(server.layout.socket_of_gateway(number))
    children = psutil.Process(server.process.pid).children()
    return next(child for child in children if path in [one.laddr for one in child.net_connections("unix")])


def guest_on_each_process(server):
    guests = {}
    while len(guests) < 2:
        guest = Guest.create(server, server.world)
        if guests.setdefault(process_for(guest.id, 2), guest) is not guest:
            guest.sandbox.kill()
    return guests[0], guests[1]


def test_limits_and_records_hold_when_a_process_is_killed_and_when_their_number_changes(own, world):
    own.add_credential("key", "a.test", rate_limit={"requests": 9, "seconds": 3600})
    first, second = guests = guest_on_each_process(own)
    for guest in guests:
        guest.allow("a.test")
    with first.tls("a.test") as broken, second.tls("a.test") as kept:
        assert [exchange(link, "a.test").status for link in (broken, kept)] == [200, 200]
        gateway_of(own, 0).kill()
        assert (rest_of(broken), exchange(kept, "a.test").status) == (b"", 200)
        wait_until(lambda: first.datagram(HOST_ADDRESS, 53, QUERY), "its sandbox has its grant again")
        assert (first.https("a.test").status, exchange(kept, "a.test").status) == (200, 200)

    statuses = []
    for count in (3, 1):
        own.stop()
        own.serve(gateway_processes=count, pool_size=0)
        statuses += [guest.https("a.test").status for guest in guests]
    assert statuses == [200] * 4
    assert ([guest.https("a.test").status for guest in guests], len(world.requests)) == ([429, 429], 9)
    actions = [[record["action"] for record in guest.audit(kind="request")] for guest in guests]
    assert actions == [["inject"] * 4 + ["deny"], ["inject"] * 5 + ["deny"]]
    assert "Traceback" not in own.log_file.read_text()
