"""A guest's table of sockets is read in any pieces, and one that is malformed or endless is refused."""

from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.listeners import MAX_SOCKETS, ListeningSocket, TableParser
from hullbox.guest.protocol import RefusedError

HEADING = b"  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"


def row(local, state="0A"):
    queues = "00000000:00000000 00:00000000 00000000"
    return (
        f"   0: {local} 00000000:0000 {state} {queues}  1000        0 77 1 0000000000000000 100 0 0 10 0   \n".encode()
    )


TABLE = HEADING + row("0100007F:1F90") + row("B80D0120000000000000000001000000:0050") + row("0100007F:0016", "01")


@given(st.lists(st.integers(0, len(TABLE))))
def test_the_listening_sockets_are_found_in_any_pieces(cuts):
    parser = TableParser()
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(TABLE)], strict=True):
        parser.add(TABLE[start:end])
    expected = [ListeningSocket(ip_address("127.0.0.1"), 8080, 77), ListeningSocket(ip_address("2001:db8::1"), 80, 77)]
    assert (parser.sockets, parser.is_done) == (expected, True)


@given(st.integers(0, len(TABLE)), st.binary(max_size=8))
def test_a_damaged_table_gives_real_ports_or_an_agent_error(position, junk):
    parser = TableParser()
    with suppress(AgentError):
        parser.add(TABLE[:position] + junk + TABLE[position + 1 :])
    assert all(0 < socket.port < 65536 for socket in parser.sockets)


@pytest.mark.parametrize("data", [row("0100007F:0000"), row("01:0050"), b"\n", b"x" * 513])
def test_a_malformed_row_is_refused(data):
    with pytest.raises(AgentError, match="malformed table"):
        TableParser().add(HEADING + data)


def test_the_number_of_sockets_is_bounded():
    with pytest.raises(RefusedError, match="over 10000 listening sockets"):
        TableParser().add(HEADING + row("0100007F:0050") * (MAX_SOCKETS + 1))
