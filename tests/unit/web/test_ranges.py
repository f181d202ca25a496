from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.web.ranges import Selection, may_gzip, select

NOW, EARLIER = formatdate(1000, usegmt=True), formatdate(999, usegmt=True)


@pytest.mark.parametrize(
    ("headers", "selection"),
    [
        ({"range": "bytes=2-4"}, Selection(206, 2, 3)),
        ({"range": "bytes=8-99"}, Selection(206, 8, 2)),
        ({"range": "bytes=-3"}, Selection(206, 7, 3)),
        ({"range": "bytes=10-"}, Selection(416)),
        ({"range": "bytes=0-1,4-5"}, Selection(200)),
        ({"range": "bytes=2-", "if-range": NOW}, Selection(206, 2, 8)),
        ({"range": "bytes=2-", "if-range": EARLIER}, Selection(200)),
        ({"if-modified-since": NOW}, Selection(304)),
        ({"if-modified-since": EARLIER}, Selection(200)),
        ({"if-modified-since": NOW, "if-none-match": '"tag"'}, Selection(200)),
        ({"if-unmodified-since": EARLIER}, Selection(412)),
    ],
)
def test_what_is_selected_of_ten_bytes(headers, selection):
    assert select(headers, 10, 1000) == selection


@given(
    st.dictionaries(
        st.sampled_from(["range", "if-range", "if-modified-since"]), st.text() | st.from_regex(r"\Abytes=\d*-\d*\Z")
    ),
    st.integers(0, 100),
)
def test_a_part_is_always_inside_the_file(headers, size):
    selection = select(headers, size, 1000)
    assert 0 <= selection.offset <= selection.offset + selection.length <= size
    assert (selection.status == 206) == (selection.length > 0)


@pytest.mark.parametrize(("offer", "allowed"), [("br, GZIP;q=0.5", True), ("gzip; q=0", False), ("identity", False)])
def test_gzip_needs_an_offer(offer, allowed):
    assert may_gzip({"accept-encoding": offer}) == allowed
    assert not may_gzip({"accept-encoding": offer, "range": "bytes=0-"})
