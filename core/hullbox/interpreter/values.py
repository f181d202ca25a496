"""Turns Python, numpy and pandas values into JSON without changing them.

A value that JSON has no type for becomes a string that holds all of it. docs/code-interpreter.md has the table.
"""

import base64
import dataclasses
import datetime
import enum
import ipaddress
import json
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, MappingView, Set
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

_LARGEST_INTEGER = 10**4300 - 1
"""Python's JSON parser refuses a longer number, which would fail the client's whole call."""
_STRING_OR_INFINITY = re.compile(r'"(?:[^"\\]++|\\.)*+"|Infinity')
_EXACT_AS_TEXT = (Decimal, Fraction, complex, UUID, PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)
_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}
_SECONDS_IN = {"W": 7 * 86400, "D": 86400, "h": 3600, "m": 60}


class NotDataError(TypeError):
    """The value is an object, such as a function or a plot's line, and has no form in JSON."""


class TooLargeError(ValueError):
    """The result would pass the limit of its format."""


def is_instance(value: object, module: str, *names: str) -> bool:
    """Tell whether the value is of one of a library's classes, without importing the library."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def dumps(plain: object) -> str:
    """Write what `to_plain` returned. JSON has no word for infinity, but Python and JavaScript read 1e999 as it."""
    text = json.dumps(plain)
    if "Infinity" not in text:
        return text
    return _STRING_OR_INFINITY.sub(lambda match: "1e999" if match[0] == "Infinity" else match[0], text)


def to_plain(value: Any, describe: Callable[[Any], str] | None = None) -> Any:
    """Return the value in JSON's own types. An object that is not data goes to `describe`, or else is an error."""
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if kind is float:
        return None if math.isnan(value) else value
    if kind is int:
        return value if abs(value) <= _LARGEST_INTEGER else str(Decimal(value))

    if isinstance(value, Mapping):
        return _json_object(value.items(), describe)
    if isinstance(value, list | tuple | range | deque | MappingView):
        return [to_plain(item, describe) for item in value]  # type: ignore[union-attr]
    if isinstance(value, Set):
        return [to_plain(item, describe) for item in _sorted_if_possible(value)]
    if isinstance(value, enum.Enum):
        return to_plain(value.value, describe)
    if is_instance(value, "numpy", "generic", "ndarray"):
        return _from_numpy(value, describe)
    if _is_missing_in_pandas(value):
        return None
    if is_instance(value, "pandas", "DataFrame"):
        return columns_of(value)
    if is_instance(value, "pandas", "Series"):
        return _json_object(zip(value.index, value, strict=True), describe)
    if is_instance(value, "pandas", "Index") or is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return [to_plain(item, describe) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _json_object(((field.name, getattr(value, field.name)) for field in dataclasses.fields(value)), describe)
    return _from_scalar(value, describe)


def columns_of(frame: Any) -> dict[str, list[Any]]:
    """Return a DataFrame as a list for each column's name. An object that is not data is given as its text."""
    names = _distinct_names([(str(name), isinstance(name, str)) for name in frame.columns])
    columns = (column for _, column in frame.items())
    return {name: [to_plain(cell, str) for cell in column] for name, column in zip(names, columns, strict=True)}


def _from_scalar(value: Any, describe: Callable[[Any], str] | None) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return to_plain(int(value))
    if isinstance(value, float):
        return to_plain(float(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if is_instance(value, "pandas", "Timedelta"):
        return _from_timedelta64(value.to_timedelta64())
    if isinstance(value, datetime.timedelta):
        return _duration(value // datetime.timedelta(microseconds=1), _SECOND_DIGITS["us"])
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(bytes(value)).decode()
    if isinstance(value, _EXACT_AS_TEXT) or is_instance(value, "pandas", "Period", "Interval"):
        return str(value)
    if is_instance(value, "numpy", "dtype") or is_instance(value, "pandas.api.extensions", "ExtensionDtype"):
        return str(value)
    if describe is None:
        raise NotDataError(f"{type(value).__name__} has no form in JSON")
    return describe(value)


def _is_missing_in_pandas(value: object) -> bool:
    return any(value is getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT"))


def _from_numpy(value: Any, describe: Callable[[Any], str] | None) -> Any:
    numpy = sys.modules["numpy"]
    kind = value.dtype.kind
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    if isinstance(value, numpy.ndarray):
        if isinstance(value, numpy.matrix):  # Its rows are matrices again.
            value = numpy.asarray(value)
        return to_plain(value[()], describe) if value.ndim == 0 else [to_plain(item, describe) for item in value]
    if value.dtype.names:
        return {name: to_plain(value[name], describe) for name in value.dtype.names}
    if kind in "mM" and numpy.isnat(value):
        return None
    if kind == "M":
        return _from_datetime64(value)
    if kind == "m":
        return _from_timedelta64(value)
    if isinstance(value, numpy.longdouble):
        return to_plain(float(value)) if numpy.isnan(value) or float(value) == value else str(value)
    return str(value) if isinstance(value, numpy.clongdouble) else to_plain(value.item(), describe)


def _from_datetime64(value: Any) -> str:
    """Write it as `isoformat` would: with seconds if it has a time, and with no more digits than it needs."""
    numpy = sys.modules["numpy"]
    unit = "s" if numpy.datetime_data(value.dtype)[0] in ("h", "m") else None
    whole, _, fraction = str(numpy.datetime_as_string(value, unit)).partition(".")
    fraction = fraction.rstrip("0")
    width = 6 if len(fraction) <= 6 else 9
    return f"{whole}.{fraction.ljust(width, '0')}" if fraction else whole


def _from_timedelta64(value: Any) -> str | int:
    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    count = int(value.astype("int64")) * int(step)
    if unit in _SECOND_DIGITS:
        return _duration(count, _SECOND_DIGITS[unit])
    if unit in _SECONDS_IN:
        return _duration(count * _SECONDS_IN[unit], 0)
    return f"{'-' if count < 0 else ''}P{abs(count)}{unit}" if unit in ("Y", "M") else count


def _duration(count: int, digits: int) -> str:
    """Return an ISO 8601 duration of `count` units, each of which is 10 ** -digits seconds."""
    seconds, fraction = divmod(abs(count), 10**digits)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    decimals = f".{fraction:0{digits}}".rstrip("0") if fraction else ""
    return f"{'-' if count < 0 else ''}P{days}DT{hours}H{minutes}M{seconds}{decimals}S"


def _sorted_if_possible(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except (TypeError, ArithmeticError):
        return list(items)


def _json_object(items: Iterable[tuple[Any, Any]], describe: Callable[[Any], str] | None) -> dict[str, Any]:
    pairs = list(items)
    names = _distinct_names([(_key_text(key), isinstance(key, str)) for key, _ in pairs])
    return {name: to_plain(item, describe) for name, (_, item) in zip(names, pairs, strict=True)}


def _key_text(key: Any) -> str:
    plain = to_plain(key, str)
    if isinstance(plain, str):
        return plain
    if plain is None and key is not None:  # NaN, NaT and NA.
        return "NaN" if isinstance(key, float) else str(key)
    return json.dumps(plain, ensure_ascii=False)


def _distinct_names(names: list[tuple[str, bool]]) -> list[str]:
    """Make names unique, by adding its position to a name that is taken.

    Each name comes with whether its key was a string. Those keys have the first claim to their names.
    """
    wanted = {name for name, _ in names}
    if len(wanted) == len(names):
        return [name for name, _ in names]
    chosen: dict[int, str] = {}
    used: set[str] = set()
    for position in sorted(range(len(names)), key=lambda position: not names[position][1]):
        name = names[position][0]
        if name in used:
            while name in wanted:
                name += f".{position}"
            wanted.add(name)
        used.add(name)
        chosen[position] = name
    return [chosen[position] for position in range(len(names))]
