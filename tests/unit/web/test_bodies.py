import asyncio
import gzip
from contextlib import suppress

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.web import multipart
from hullbox.web.bodies import inflate

SIZES = st.integers(1, 200)
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0%"), min_size=1)


def feed(parser, data, size):
    async def pieces():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def collect():
        return [item async for item in parser(pieces())]

    return asyncio.run(collect())


def files_in(content_type, body, size):
    found = []
    for event in feed(lambda pieces: multipart.parse(content_type, pieces), body, size):
        if isinstance(event, multipart.PartStart):
            found.append((event.filename, b""))
        elif isinstance(event, bytes):
            found[-1] = (found[-1][0], found[-1][1] + event)
    return found


def encoded(files):
    request = httpx.Request("POST", "http://localhost", files=[("file", file) for file in files])
    return request.headers["content-type"], request.read()


@given(st.lists(st.tuples(NAMES, st.binary()), min_size=1, max_size=4), SIZES)
def test_multipart_round_trips_with_the_sdks_encoder(files, size):
    assert files_in(*encoded(files), size) == files


@given(st.integers(0, 150), SIZES)
def test_a_cut_multipart_body_is_refused(length, size):
    content_type, body = encoded([("a", b"x" * 100)])
    with pytest.raises(InvalidError, match="ends before its closing boundary"):
        files_in(content_type, body[:length], size)


@given(st.integers(0, 200), st.binary(min_size=1))
def test_a_damaged_multipart_body_parses_or_is_refused(place, noise):
    content_type, body = encoded([("a", b"x" * 10)])
    with suppress(InvalidError):
        assert len(files_in(content_type, body[:place] + noise + body[place:], 64)) <= 1


@given(st.lists(st.binary(), min_size=1, max_size=3), SIZES)
def test_gzip_members_round_trip(members, size):
    assert b"".join(feed(inflate, b"".join(map(gzip.compress, members)), size)) == b"".join(members)


def test_a_gzip_bomb_comes_out_in_small_pieces():
    pieces = feed(inflate, gzip.compress(bytes(8 << 20)), 1 << 20)
    assert (sum(map(len, pieces)), max(map(len, pieces))) == (8 << 20, 256 << 10)


@pytest.mark.parametrize(
    ("data", "message"), [(b"plain text", "not valid gzip"), (gzip.compress(b"x", mtime=0)[:-2], "cut short")]
)
def test_broken_gzip_is_refused(data, message):
    with pytest.raises(InvalidError, match=message):
        feed(inflate, data, 100)
