"""What a GET asks of a file through its Range, conditional and Accept-Encoding headers. Free of I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime

_ONE_RANGE = re.compile(r"bytes=\s*([0-9]{0,19})-([0-9]{0,19})\s*")
_CONDITIONS = ("range", "if-range", "if-modified-since", "if-unmodified-since", "if-match", "if-none-match")


@dataclass(frozen=True)
class Selection:
    status: int
    offset: int = 0
    length: int = 0
    """Of the part, when the status is 206."""


def select(headers: Mapping[str, str], size: int, modified_seconds: int) -> Selection:
    """Files have no entity tags. Several ranges get the whole file, as HTTP allows."""
    unmodified_since = _seconds(headers.get("if-unmodified-since"))
    if headers.get("if-match", "*") != "*" or (unmodified_since is not None and modified_seconds > unmodified_since):
        return Selection(412)
    if "if-none-match" in headers:
        if headers["if-none-match"] == "*":
            return Selection(304)
    elif (since := _seconds(headers.get("if-modified-since"))) is not None and modified_seconds <= since:
        return Selection(304)

    match = _ONE_RANGE.fullmatch(headers.get("range", ""))
    if not match or ("if-range" in headers and _seconds(headers["if-range"]) != modified_seconds):
        return Selection(200)
    first, last = match.groups()
    if first:
        start, end = int(first), min(int(last) + 1, size) if last else size
    else:
        start, end = max(size - int(last or 0), 0), size
    return Selection(206, start, end - start) if start < end else Selection(416 if size else 200)


def may_gzip(headers: Mapping[str, str]) -> bool:
    """Not for a partial or conditional request, whose client wants the file's own bytes."""
    offers = (offer.partition(";") for offer in headers.get("accept-encoding", "").lower().split(","))
    accepted = any(name.strip() == "gzip" and not re.fullmatch(r"\s*q=0(\.0*)?\s*", q) for name, _, q in offers)
    return accepted and not any(name in headers for name in _CONDITIONS)


def _seconds(date: str | None) -> int | None:
    try:
        moment = parsedate_to_datetime(date or "")
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        return None
