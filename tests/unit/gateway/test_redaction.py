"""A credential that a server echoes is masked, in any encoding and however the response is cut."""

import base64
import gzip
import html
import json
import zlib
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.domain.network.secret_forms import forms_of
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.redaction import SecretRedactor

SECRET = 'sk-9f/Qx+7 "Lm<&>é(Zp)??~~0aB4'
GZIPPED = [(b"Content-Encoding", b"gzip")]
cuts = st.sets(st.integers(0, 120), max_size=12)


def redact(secrets, data, cut_at=(), headers=()):
    """Return what the guest gets of a body that arrives in chunks, cut at those positions."""
    edges = sorted({0, *(cut for cut in cut_at if cut < len(data)), len(data)})
    redactor = SecretRedactor(secrets)
    redactor.begin_response(200, list(headers))
    pieces = [piece for start, end in pairwise(edges) for piece in redactor.redact_body(data[start:end])]
    return b"".join(pieces) + redactor.end_body()


def refusal_of(function, *arguments):
    with pytest.raises(EgressRefusalError) as caught:
        function(*arguments)
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(SECRET.encode().decode("latin-1"))[1:-1],
        'sk-9f/Qx+7 \\"Lm\\u003c\\u0026\\u003eé(Zp)??~~0aB4',
        html.escape(SECRET),
        quote(SECRET),
        quote(SECRET, safe="()"),
        quote_plus(SECRET),
        "".join(f"%{byte:02x}" for byte in SECRET.encode()),
        base64.b64encode(SECRET.encode()).decode(),
    ],
)
def test_an_echo_is_masked_in_each_encoding_wherever_it_is_cut(echo):
    data = f"[{echo}]".encode()
    for at in (range(len(data)), *([cut] for cut in range(len(data)))):
        assert redact([SECRET], data, at) == b"[" + b"*" * (len(data) - 2) + b"]"


@given(st.binary(max_size=7), st.binary(max_size=7), st.sampled_from([b"+/", b"-_"]), cuts)
def test_at_most_a_byte_at_each_end_survives_inside_base64(before, after, alphabet, at):
    raw = SECRET.encode()
    redacted = redact([SECRET], base64.b64encode(before + raw + after, alphabet), at)
    assert redacted.count(b"*") * 6 >= len(raw) * 8 - 8


@settings(max_examples=300)
@given(st.lists(st.text("ab*", min_size=4, max_size=7), min_size=1, max_size=3), st.data(), cuts)
def test_exactly_the_bytes_of_echoes_are_masked_for_any_chunking(secrets, data, at):
    text = "".join(data.draw(st.lists(st.sampled_from([*secrets, *(s[1:] for s in secrets), *"ab-"]), max_size=12)))
    covered = {i + j for s in secrets for i in range(len(text)) if text.startswith(s, i) for j in range(len(s))}
    expected = "".join("*" if index in covered else character for index, character in enumerate(text))
    assert redact(secrets, text.encode(), at) == expected.encode()


@pytest.mark.parametrize("own", ["sk-9", "x" * 40 + "Bearer s"])
def test_a_secret_that_overlaps_another_does_not_leave_most_of_it(own):
    data = ("x" * 40 + "Bearer " + SECRET).encode()
    for cut in range(len(data)):
        assert redact([own, SECRET], data, [cut])[47:] == b"*" * len(SECRET.encode())


def test_a_long_secret_that_repeats_is_masked_throughout():
    assert redact(["a" * 16384], b"a" * 65536 + b"b") == b"*" * 65536 + b"b"


@given(st.binary(max_size=20), st.integers(0, len(SECRET) - 1))
def test_only_a_possible_start_of_an_echo_is_held_back(before, length):
    redactor = SecretRedactor([SECRET])
    data = before + b"\n" + SECRET[:length].encode()
    assert b"".join(redactor.redact_body(data)) == before + b"\n"
    assert b"".join(redactor.redact_body(b"\n")) == SECRET[:length].encode() + b"\n"
    assert redactor.end_body() == b""


def test_the_start_of_an_echo_at_the_end_is_released_as_it_is():
    assert redact([SECRET], b"a desk") == b"a desk"


@given(st.binary(), cuts)
def test_without_secrets_nothing_changes(data, at):
    headers = [(b"Content-Encoding", b"br"), (b"Accept-Ranges", b"bytes")]
    assert SecretRedactor([]).begin_response(206, headers) == headers
    assert redact([], data, at, GZIPPED) == data


def test_what_is_too_short_to_be_secret_is_not_searched_for():
    assert b"abc" not in forms_of("abc")


def test_headers_are_masked_and_lose_what_is_no_longer_true():
    headers = [(b"X-Echo", b"Bearer CanaRy"), (b"x-canary", b"1"), (b"Accept-Ranges", b"bytes"), *GZIPPED]
    assert SecretRedactor(["CanaRy"]).begin_response(200, [*headers, (b"Content-Length", b"9")]) == [
        (b"X-Echo", b"Bearer ******")
    ]


@given(st.sampled_from([(b"gzip", gzip.compress), (b"deflate", zlib.compress)]), st.integers(0, 30), cuts)
def test_compressed_members_are_searched_as_one_body(coding, split, at):
    name, compress = coding
    raw = SECRET.encode()
    data = compress(b"[" + raw[:split]) + compress(raw[split:] + b"]")
    assert redact([SECRET], data, at, [(b"content-encoding", name)]) == b"[" + b"*" * len(raw) + b"]"


def test_a_gzip_bomb_comes_out_in_bounded_pieces():
    redactor = SecretRedactor([SECRET])
    redactor.begin_response(200, GZIPPED)
    sizes = [len(piece) for piece in redactor.redact_body(gzip.compress(bytes(2**22)))]
    assert (max(sizes), sum(sizes), redactor.end_body()) == (2**16, 2**22, b"")


def test_a_reply_that_cannot_be_searched_fails():
    unknown = (502, "the server's reply is in an encoding that cannot be checked for credentials")
    head = SecretRedactor([SECRET]).begin_response
    for headers in ([(b"content-encoding", b"br")], GZIPPED * 2, [(b"grpc-encoding", b"gzip")]):
        assert refusal_of(head, 200, headers) == unknown
    assert refusal_of(head, 206, []) == (502, "the server sent a range, which could hold part of a credential")
    assert refusal_of(redact, [SECRET], b"plain", (), GZIPPED) == (502, "the server's compressed reply is damaged")
    short = gzip.compress(b"body")[:-1]
    assert refusal_of(redact, [SECRET], short, (), GZIPPED) == (502, "the server's compressed reply was cut short")
    assert redact([SECRET], b"", (), GZIPPED) == b""
