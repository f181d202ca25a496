"""The name and the protocols are read from a client's first bytes, however those are cut or damaged."""

import ssl
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.gateway.proxy.client_hello import MAX_BYTES, Hello, IncompleteError, MalformedError, parse_http, parse_tls


def real_hello(name="a.test", protocols=("h2", "http/1.1"), version=ssl.TLSVersion.TLSv1_3):
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.maximum_version = version
    context.set_alpn_protocols(protocols)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def vector(length_bytes, data):
    return len(data).to_bytes(length_bytes) + data


def records(message, cuts=()):
    edges = sorted({0, *cuts, len(message)})
    return b"".join(b"\x16\3\1" + vector(2, message[start:end]) for start, end in pairwise(edges))


def hello_message(*extensions, after=b""):
    listed = b"".join(kind.to_bytes(2) + vector(2, body) for kind, body in extensions)
    return b"\1" + vector(3, b"\3\3" + bytes(33) + vector(2, b"\x13\1") + b"\1\0" + vector(2, listed) + after)


def server_name(*names):
    return 0, vector(2, b"".join(b"\0" + vector(2, name) for name in names))


REAL_HELLO = real_hello()
EXPECTED = Hello(name="a.test", protocols=(b"h2", b"http/1.1"))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_real_hello_gives_its_name_and_protocols(version):
    assert parse_tls(real_hello(version=version)) == EXPECTED
    assert parse_tls(real_hello(None, (), version)) == Hello()


@given(st.sets(st.integers(1, len(REAL_HELLO) - 6)))
def test_a_hello_may_be_cut_into_records_anywhere(cuts):
    assert parse_tls(records(REAL_HELLO[5:], cuts) + b"\x14\3\3\0\1\1") == EXPECTED


@pytest.mark.parametrize("cuts", [(), (1, 2, 3, 4, 100)])
def test_every_prefix_of_a_hello_is_incomplete(cuts):
    whole = records(REAL_HELLO[5:], cuts)
    for length in range(len(whole)):
        with pytest.raises(IncompleteError):
            parse_tls(whole[:length])


def test_a_name_is_found_behind_large_extensions():
    message = hello_message((51, bytes(30_000)), (0xFE0D, b"b.test"), server_name(b"a.test"))
    assert parse_tls(records(message, [16_000])).name == "a.test"


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, 250), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_hello_raises_only_our_errors(changes):
    with suppress(IncompleteError, MalformedError):
        assert isinstance(parse_tls(bytes(changes.get(index, byte) for index, byte in enumerate(REAL_HELLO))), Hello)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (records(hello_message(server_name(b"a.test"), server_name(b"b.test"))), "its TLS hello repeats an extension"),
        (records(hello_message(server_name(b"a.test", b"b.test"))), "its TLS hello does not name exactly one host"),
        (records(hello_message(server_name())), "its TLS hello has a field that is cut short"),
        (records(hello_message(after=b"x")), "its TLS hello has bytes after its end"),
        (records(b"\2\0\0\0"), "its first TLS message is not a hello"),
        (b"\x16\3\1\0\0", "its TLS hello is not in handshake records"),
        (records(b"\1") + b"\x17\3\3\0\1x", "its TLS hello is not in handshake records"),
    ],
    ids=["two extensions", "two names", "no names", "trailing", "not a hello", "empty record", "interleaved"],
)
def test_a_malformed_hello_is_refused(data, message):
    with pytest.raises(MalformedError, match=f"^{message}$"):
        parse_tls(data)


@pytest.mark.parametrize("parse", [parse_tls, parse_http])
def test_another_protocol_is_not_waited_for(parse):
    assert parse(b"SSH-2.0-x") == parse(b"\0") == Hello(is_recognised=False)


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (b"GET / HTTP/1.1\r\nX-Host: b.test\r\nhOsT: \tA.test:80 \r\n\r\n", "A.test"),
        (b"GET /caf\xc3\xa9 HTTP/1.1\nHost:a.test\n\n", "a.test"),
        (b"VERSION-CONTROL / HTTP/1.1\r\nHost: a.test\r\n\r\n", "a.test"),
        (b"GET / HTTP/1.0\r\n\r\n", None),
    ],
)
def test_a_request_gives_its_host_only_when_its_head_is_whole(head, name):
    assert parse_http(head + b"\nHost: body.test\r\n") == Hello(name=name)
    for length in range(len(head)):
        with pytest.raises(IncompleteError):
            parse_http(head[:length])


def test_a_host_full_of_spaces_is_read_without_backtracking():
    # A pattern that backtracks here does not finish.
    assert parse_http(b"GET / HTTP/1.1\r\nHost:" + b" " * MAX_BYTES + b"\rx\r\n\r\n") == Hello(name="")
