"""Tests how the destinations in egress rules are parsed, normalised and matched."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import canonical_name, normalised, parse_destination

ADVICE = (
    "is not an address, a range or a host name. "
    "Write it as 192.0.2.7, 192.0.2.0/24, example.com, *.example.com or example.com:5432"
)
MALFORMED_NAMES = [
    "",
    ".",
    "a..test",
    "a.test..",
    "a b.test",
    "a.test\0",
    "[a.test]",
    "a%2etest",
    "\ud800.test",
    "a.test:",
]
MALFORMED_WILDCARDS = ["*.", "*a.test", "a.*.test"]
MALFORMED_ADDRESSES = ["1.2.3", "010.0.0.1", "0x7f000001", "2130706433", "1.2.3.4/33", "fe80::1%\nx"]
TOO_LONG_NAMES = ["a" * 64 + ".test", "a." * 127 + "b"]


def error_of(*texts, **options):
    """Return the message with which a list named `allow`, of at most three entries, is refused."""
    with pytest.raises(InvalidError) as caught:
        normalised(texts, "allow", 3, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        (" \tAPI.Example.TEST.\n", "api.example.test"),
        ("*.Example.test.:0443", "*.example.test:443"),
        ("Bücher.test.", "xn--bcher-kva.test"),
        ("*.faß.test:8443", "*.xn--fa-hia.test:8443"),
        ("\uff41\u3002test", "a.test"),
        ("_svc.a.test", "_svc.a.test"),
        ("*", "*"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("192.0.2.7/24:22", "192.0.2.0/24:22"),
        ("2001:DB8::/32", "2001:db8::/32"),
        ("::1/128", "::1"),
    ],
)
def test_what_people_write_is_normalised(written, canonical):
    assert normalised([written, canonical], "allow", 2) == (canonical,)


@pytest.mark.parametrize(
    "text",
    MALFORMED_NAMES + MALFORMED_WILDCARDS + MALFORMED_ADDRESSES + TOO_LONG_NAMES,
    ids=lambda text: ascii(text[:20]),
)
def test_an_invalid_entry_is_named(text):
    assert error_of("a.test", text) == f"allow[1]: {text!r} {ADVICE}"


@pytest.mark.parametrize("text", ["a.test:0", "a.test:65536"])
def test_a_port_must_be_in_range(text):
    assert error_of(text) == f"allow[0]: {text!r} has a port that is not from 1 to 65535"


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://a.test", "a.test"),
        ("git+ssh://a.test:2222/x?y#z", "a.test:2222"),
        ("a.test/v1", "a.test"),
        ("https://user:hunter2@a.test/", "a.test"),
        ("user:hunter2@a.test", "a.test"),
        ("https://user:hunter2/x@a.test", "example.com"),
        ("https://user:1234/x@a.test", "example.com"),
        ("https://user:hunter2@", "example.com"),
        ("https://a.test?key=x@hunter2", "example.com"),
    ],
)
def test_the_error_for_a_url_says_what_to_write_and_does_not_quote_its_password(url, host):
    assert error_of(url) == f"allow[0]: That is a URL. Write only its host, as {host!r}"


def test_a_long_entry_is_refused_and_not_cut_to_a_valid_one():
    assert error_of("a.test" + " " * 2000 + "b.test") == "allow[0]: It has over 2000 characters"


def test_a_list_is_limited_in_length_and_kind():
    assert error_of(*"abcd") == "allow may have at most 3 entries"
    assert error_of("a.test", names=False) == "allow[0]: 'a.test' must be an address or a range"
    assert error_of("192.0.2.7", addresses=False) == "allow[0]: '192.0.2.7' must be a host name"


@given(st.lists(st.sampled_from([*"aZ0.:*/-_@% üß", "test", "1.2.3.4", "::", "://", "*.", ":443", "/32"]), max_size=6))
def test_any_text_is_refused_or_has_a_canonical_form_that_parses_to_itself(parts):
    try:
        destination = parse_destination("".join(parts))
    except InvalidError:
        return
    assert parse_destination(str(destination)) == destination


@pytest.mark.parametrize("text", ["a.test\n", "a\0.test", "[a.test]", "x@a.test", "a%.test", "\u212a.test", " a.test"])
def test_a_name_that_arrives_in_traffic_is_not_repaired(text):
    assert canonical_name(text) is None
    assert canonical_name("A.Test.") == "a.test"


def test_a_wildcard_matches_on_label_boundaries():
    names = ["x.a.test", "y.x.a.test", "xa.test", "a.test", "x.a.test.b.test"]
    assert list(filter(parse_destination("*.a.test").has_name, names)) == names[:2]


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        ("a.test", ["a.test", "a.test:443"]),
        ("a.test:8443", ["a.test:8443"]),
        ("*.a.test", ["x.a.test", "*.a.test", "*.x.a.test"]),
    ],
)
def test_a_pattern_covers_only_narrower_ones(pattern, covered):
    others = ["a.test", "a.test:443", "a.test:8443", "x.a.test", "*.a.test", "*.x.a.test", "*.test", "*", "192.0.2.7"]
    assert [other for other in others if parse_destination(pattern).covers(parse_destination(other))] == covered
