"""A request gets only the credentials that are bound to it, and cannot get around the checks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.network.credential import Binding, Scope
from hullbox.domain.network.egress import Injection, ResolvedCredential
from hullbox.gateway.policy.http_requests import (
    HEADER_FILTER,
    Request,
    check_syntax,
    choose_injections,
    host_of,
    upstream_headers,
)
from hullbox.gateway.policy.refusal import EgressRefusalError

AMBIGUOUS = (400, "its path has dot segments or backslashes, and a credential is bound to paths")
INJECTED = [(b"Authorization", b"Bearer canary"), (b"Accept-Encoding", b"identity")]


def credential(header="Authorization", **terms):
    secret = ResolvedCredential("id", "key", Scope.INSTALLATION, 1, "canary", (Binding(("a.test",), **terms),), {})
    return Injection(header, "Bearer canary", (secret,))


def request(target="/", headers=(), method="GET", authority="a.test", is_websocket=False):
    return Request(method.encode(), target.encode("latin-1"), authority.encode(), list(headers), is_websocket)


def headers_sent(asked, *injections, name="a.test", port=443):
    return upstream_headers(asked, injections, choose_injections(asked, name, port, injections))


def refusal_of(function, *arguments):
    with pytest.raises(EgressRefusalError) as caught:
        function(*arguments)
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize(
    "rest",
    [
        *("../admin", "..", "./x", "%2e%2E/admin", ".%2e%2fadmin", "%252e%252e/admin", "%2525252e%2525252e/admin"),
        *("..;/admin", "..%20/admin", ".%09./admin", "..%3f", "..\\admin", "..%5cadmin", "x%00", "x%2f..%2f..%2fadmin"),
        *("%c0%ae%c0%ae/admin", "..%c0%afadmin", "%e0%80%ae%e0%80%ae/admin", "%u002e%u002e/admin"),
    ],
)
def test_dot_segments_are_refused_where_paths_are_bound(rest):
    assert refusal_of(headers_sent, request("/ok/" + rest), credential(paths=("/ok",))) == AMBIGUOUS
    assert headers_sent(request("/ok/" + rest), credential()) == INJECTED


@given(st.lists(st.sampled_from([".", "%2e", "%2E", "%252e", "%25%32%65"]), min_size=2, max_size=2), st.data())
def test_dot_segments_are_refused_in_any_mix_of_encodings(dots, data):
    before, after = (data.draw(st.sampled_from(["/", "%2f", "%252F", "\\", "%5c"])) for _ in range(2))
    assert (
        refusal_of(headers_sent, request(f"/ok/x{before}{''.join(dots)}{after}y"), credential(paths=("/ok",)))
        == AMBIGUOUS
    )


@pytest.mark.parametrize(
    "target",
    [
        "/ok",
        "/ok/@scope%2fpkg",
        "/ok/.well-known/a..b",
        "/ok?next=/../x",
        "/ok/%C3%A9%E0%AE%A4",
        "/ok/" + "." * 65536 + "x",
    ],
    ids=lambda target: target[:24],
)
def test_honest_paths_get_the_credential_as_they_are(target):
    asked = request(target)
    check_syntax(asked)
    assert headers_sent(asked, credential(paths=("/ok",))) == INJECTED


def test_a_credential_goes_only_to_its_host_port_method_and_path():
    narrow = [credential(methods=("GET",), paths=("/ok",))]
    assert choose_injections(request("/ok/x"), "a.test", 443, narrow) == narrow
    for asked in (request("/okay"), request("/OK"), request("//ok"), request("/x?/ok"), request("/ok", method="PUT")):
        assert choose_injections(asked, "a.test", 443, narrow) == []
    for name, port in (("b.test", 443), ("a.test", 80), ("a.test", 8443)):
        assert choose_injections(request("/ok"), name, port, narrow) == []


@pytest.mark.parametrize("query", ["_method", "a=1&%5Fmethod", "_%6dethod", ".method", "X-HTTP-Method-Override"])
def test_a_query_cannot_override_a_bound_method(query):
    refusal = refusal_of(headers_sent, request(f"/?{query}=DELETE"), credential(methods=("GET",)))
    assert refusal == (400, "its query overrides the method, and a credential is bound to methods")
    assert headers_sent(request("/?payment_method=card"), credential(methods=("GET",))) == INJECTED


@pytest.mark.parametrize(
    "name",
    [
        *(b"X-Forwarded-Host", b"x_forwarded_host", b"X.Forwarded.Host", b"Forwarded", b"X-Original-URL"),
        *(b"X-Original-URI", b"X-HTTP-Method-Override", b"Upgrade", b"Transfer_Encoding", b"Content_Length"),
    ],
)
def test_override_headers_are_removed(name):
    assert headers_sent(request(headers=[(name, b"x"), (b"Content-Length", b"0")])) == [(b"Content-Length", b"0")]


def test_the_guest_can_neither_add_a_key_nor_strip_ours():
    own = [(b"authorization", b"a"), (b"Authorization", b"b"), (b"X_Api_Key", b"c"), (b"Range", b"bytes=0-3")]
    assert headers_sent(request(headers=own), credential()) == INJECTED
    assert headers_sent(request(headers=[*own, (b"Connection", b"close, Authorization")]), credential()) == INJECTED
    assert headers_sent(request(headers=own), credential(paths=("/ok",))) == INJECTED[1:]
    assert headers_sent(request(headers=own)) == own


def test_a_header_rule_cannot_undo_the_checks_on_a_credential():
    rules = [Injection(name, "x") for name in ("X-HTTP-Method-Override", "Range", "accept_encoding", "X.Rewrite.URL")]
    assert headers_sent(request(), *rules, credential()) == INJECTED


def test_the_narrowest_injection_has_its_header_to_itself():
    assert headers_sent(request(), Injection("X_Key", "near"), credential("x-key")) == [
        (b"X_Key", b"near"),
        INJECTED[1],
    ]


def test_connection_cannot_hide_how_a_body_is_encoded():
    headers = [(b"Content-Encoding", b"gzip"), (b"Content-Length", b"9")]
    naming = (b"Connection", b"content-encoding, content-length, x-hop")
    assert HEADER_FILTER.end_to_end([naming, (b"X-Hop", b"1"), *headers]) == headers


def test_a_websocket_needs_a_credential_that_is_enabled_for_it():
    asked = request(is_websocket=True)
    assert refusal_of(headers_sent, asked, credential()) == (403, "the credential key is not enabled for WebSockets")
    assert headers_sent(asked, credential(websocket=True)) == INJECTED


def test_a_rule_whose_credential_is_gone_refuses_the_request():
    refusal = refusal_of(headers_sent, request(), Injection("X-Key", "", missing="key"))
    assert refusal == (403, "a header rule needs the credential key, which is gone")


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        (request(method="trace"), (403, "the method TRACE is never forwarded")),
        (request(method="CONNECT"), (403, "the method CONNECT is never forwarded")),
        (request("http://b.test/"), (400, "a request's target must be a path")),
        (request("/a b"), (400, "a request's target must be a path")),
        (request("/a#b"), (400, "a request's target must be a path")),
        (request(headers=[(b"a", b"x\r\nb: y")]), (400, "a header is malformed")),
        (request(headers=[(b"a b", b"x")]), (400, "a header is malformed")),
    ],
)
def test_a_malformed_request_is_refused(asked, refusal):
    assert refusal_of(check_syntax, asked) == refusal


def test_a_host_is_canonical_and_names_the_port_of_its_connection():
    assert host_of(request(authority="A.Test.:443"), 443) == "a.test"
    assert host_of(request(authority="192.0.2.7"), 80) is None
    for authority, port in (("a.test:80", 443), ("a.test", 8443)):
        refusal = refusal_of(host_of, request(authority=authority), port)
        assert refusal == (421, "the request names another port than its connection")
    for authority in ("", "[a.test]", "b.test@a.test", "a.test\0", "ä.test", "a%2etest", "0x7f.1"):
        refusal = refusal_of(host_of, request(authority=authority), 443)
        assert refusal == (400, "it named a host in a form that is not valid")
