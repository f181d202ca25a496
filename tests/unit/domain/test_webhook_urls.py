"""A webhook's URL has one reading, and nothing in it can change the request that is sent."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.domain.events.url import parse_webhook_url


def test_a_url_is_put_into_its_canonical_form():
    url = parse_webhook_url("HTTPS://Bücher.Example.:443?a=%20&b=ü#top")
    assert (url.is_tls, url.authority, url.port) == (True, "xn--bcher-kva.example", 443)
    assert url.target == "/?a=%20&b=%C3%BC"
    assert str(parse_webhook_url("http://192.0.2.7:81/x").address) == "192.0.2.7"


def test_a_url_that_is_wrong_or_has_two_readings_is_refused_without_being_quoted():
    hosts = ["", "[::1]", "[::ffff:127.0.0.1]", "2130706433", "0x7f000001", "0177.0.0.1", "127.1", "*.a.test", "*"]
    hosts += [
        "me:hunter2@a.test",
        "a.test\\@b.test",
        "a.test:0",
        "a.test:65536",
        "a.test:x",
        "a%2etest",
        "[",
        "①②⑦.0.0.1",
    ]
    texts = ["", "a.test/hunter2", "ftp://a.test", "file:///etc/passwd", "http://a.test/" + "x" * 2048]
    texts += ["http://a.test/\r\nHost: b", "http://a.\ttest", "http://a.test/a b", "http://a.test/\0"]
    for text in [*texts, *(f"http://{host}/hunter2" for host in hosts)]:
        with pytest.raises(InvalidError, match=r"^url: ") as refusal:
            parse_webhook_url(text)
        assert "hunter2" not in str(refusal.value)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"/:@?#[]%\\.é\r ", "a.test", "a.test/", "192.0.2.7", "80", "\ud800"]), max_size=6))
def test_a_url_that_is_accepted_is_safe_to_send_and_reads_the_same_again(pieces):
    url = None
    with suppress(InvalidError):
        url = parse_webhook_url("http://" + "".join(pieces))
    if url:
        assert re.fullmatch(r"[a-z0-9_.-]+(:\d+)?/[!-~]*", url.authority + url.target)
        assert parse_webhook_url(f"http://{url.authority}{url.target}") == url
