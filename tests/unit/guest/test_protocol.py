from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.guest import protocol
from hullbox.guest.accounts import Account
from hullbox.guest.agent.identity import updated_hosts_file
from hullbox.guest.protocol import HEADER, Kind, ProtocolError, RefusedError

ACCOUNT = Account("user", 1000, 1000, "/home/user")


@given(st.dictionaries(st.text(), st.text() | st.integers() | st.none()))
def test_messages_round_trip(message):
    frame = protocol.message_frame(message)
    assert protocol.parse_header(frame[: HEADER.size]) == (Kind.MESSAGE, len(frame) - HEADER.size)
    assert protocol.parse_message(frame[HEADER.size :]) == message


@given(st.binary(min_size=HEADER.size))
def test_any_bytes_parse_within_the_limits_or_are_refused(data):
    with suppress(ProtocolError):
        assert protocol.parse_header(data[: HEADER.size])[1] <= protocol.MAX_MESSAGE_BYTES
    with suppress(ProtocolError):
        assert isinstance(protocol.parse_message(data), dict)
    with suppress(ProtocolError):
        assert data.endswith(protocol.parse_output(data)[2])


def test_an_oversized_frame_is_refused_by_its_header():
    with pytest.raises(ProtocolError, match="over the limit"):
        protocol.parse_header(HEADER.pack(Kind.DATA, protocol.MAX_DATA_BYTES + 1))


@pytest.mark.parametrize(
    ("path", "resolved"),
    [("", "/home/user"), ("~", "/home/user"), ("~/a", "/home/user/a"), ("a/../b/", "/home/user/b"), ("//etc", "/etc")],
)
def test_paths_start_at_home(path, resolved):
    assert ACCOUNT.resolve(path) == resolved


@pytest.mark.parametrize("path", ["~root/x", "a\0b"])
def test_impossible_paths_are_refused(path):
    with pytest.raises(RefusedError) as refusal:
        ACCOUNT.resolve(path)
    assert refusal.value.code == protocol.Code.INVALID


def test_a_new_host_name_replaces_the_old_and_keeps_users_lines():
    first = updated_hosts_file("10.0.0.1 db # not localhost\n", "one")
    assert updated_hosts_file(first, "two").splitlines() == [
        "127.0.0.1\tlocalhost",
        "::1\tlocalhost",
        "10.0.0.1 db # not localhost",
        "192.0.2.1\tevents.e2b.local",
        "127.0.1.1\ttwo e2b.local",
    ]
