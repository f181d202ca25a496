"""Values of Python's own types reach the client unchanged. Those of numpy and pandas are in test_results.py."""

import base64
import collections
import dataclasses
import datetime
import enum
import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.interpreter import formats, lines

ZONES = st.none() | st.integers(-1439, 1439).map(lambda minutes: datetime.timezone(datetime.timedelta(minutes=minutes)))
TEXTS = st.text(st.characters(exclude_categories=())) | st.sampled_from(["Infinity", '"Infinity', '\\"-Infinity\\'])
LEAVES = st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False) | TEXTS
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=20)


def received(value):
    """The result as a client reads it, with a parser that is as strict as JavaScript's."""
    message = {"msg_type": "execute_result", "content": {"data": {"text/plain": "x"} | formats.formats_of(value)}}
    text = lines.encode(lines.line_of(message))
    assert text.isascii()
    assert text.count("\n") == 1
    return json.loads(text, parse_constant=pytest.fail)


def sent(value):
    return received([value])["json"][0]


def unfolded(moment):
    """`fold` only chooses between a zone's two offsets, and the offset is sent."""
    return moment.replace(fold=0)


def duration_of(text):
    sign, *parts = re.fullmatch(r"(-?)P(\d+)DT(\d+)H(\d+)M([\d.]+)S", text).groups()
    seconds = sum(Fraction(part) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
    return datetime.timedelta(microseconds=int(seconds * 10**6) * (-1 if sign else 1))


@given(TREES)
def test_what_json_can_hold_arrives_with_its_type_and_every_digit(tree):
    assert json.dumps(sent(tree)) == json.dumps(tree)


@pytest.mark.parametrize(
    ("values", "parse"),
    [
        (st.datetimes(timezones=ZONES).map(unfolded), datetime.datetime.fromisoformat),
        (st.dates(), datetime.date.fromisoformat),
        (st.times(timezones=ZONES).map(unfolded), datetime.time.fromisoformat),
        (st.timedeltas(), duration_of),
        (st.decimals(), Decimal),
        (st.fractions(), Fraction),
        (st.complex_numbers(), complex),
        (st.uuids(), UUID),
        (st.binary(), base64.b64decode),
    ],
    ids=["datetime", "date", "time", "timedelta", "Decimal", "Fraction", "complex", "UUID", "bytes"],
)
@given(data=st.data())
def test_any_other_value_can_be_parsed_back_from_its_string(values, parse, data):
    value = data.draw(values)
    assert repr(parse(sent(value))) == repr(value)


@given(st.dictionaries(st.sampled_from([1, "1", "1.0", "1.1", 1.5, None, "null", (1, 2), "[1, 2]"]), st.integers()))
def test_keys_that_are_not_strings_displace_nothing(mapping):
    arrived = sent(mapping)
    assert list(arrived.values()) == list(mapping.values())
    assert all(arrived[key] == value for key, value in mapping.items() if isinstance(key, str))


def test_containers_and_records():
    point, colour = dataclasses.make_dataclass("Point", ["x"]), enum.Enum("Colour", {"RED": "red"})
    assert received(collections.Counter("aab"))["json"] == {"a": 2, "b": 1}
    assert sent([(1, 2), {3, 1}, range(2), point(colour.RED), math.nan]) == [[1, 2], [1, 3], [0, 1], {"x": "red"}, None]
    assert sent({2: 0, False: 0, datetime.date(2024, 3, 1): 0}) == {"2": 0, "false": 0, "2024-03-01": 0}


def test_an_integer_that_the_clients_parser_would_refuse_is_a_string():
    assert (sent(10**4300 - 1), sent(-(10**4300))) == (10**4300 - 1, "-1" + "0" * 4300)


def test_a_list_of_objects_has_only_its_text():
    assert received([object()]) == {"type": "result", "is_main_result": True, "text": "x"}


def test_a_format_that_is_left_out_says_why():
    endless = []
    endless.append(endless)
    assert received(endless)["extra"]["hullbox/omitted"]["json"].startswith("RecursionError")
    result = received(["x" * 2**24])
    assert "json" not in result
    assert "more than 16777216 characters" in result["extra"]["hullbox/omitted"]["json"]
