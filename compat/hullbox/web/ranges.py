"""Decides what a GET asks of a file through its Range, conditional and Accept-Encoding headers. It does no I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime

_ONE_RANGE = re.compile(r"bytes=\s*([0-9]{0,19})-([0-9]{0,19})\s*")
_ZERO_QUALITY = re.compile(r"\s*q=0(\.0*)?\s*")
_CONDITIONS = ("range", "if-range", "if-modified-since", "if-unmodified-since", "if-match", "if-none-match")


@dataclass(frozen=True)
class Selection:
    """Holds the status to answer with and, if that is 206, the part of the file to send."""

    status: int
    offset: int = 0
    length: int = 0


def select(headers: Mapping[str, str], size: int, modified_seconds: int) -> Selection:
    """Evaluate a request's conditions and range against a file.

    Files have no entity tags. A request for several ranges gets the whole file, as HTTP allows.
    """
    if _fails_precondition(headers, modified_seconds):
        return Selection(412)
    if _is_cached(headers, modified_seconds):
        return Selection(304)

    match = _ONE_RANGE.fullmatch(headers.get("range", ""))
    if not match:
        return Selection(200)
    if "if-range" in headers and _parse_date(headers["if-range"]) != modified_seconds:
        return Selection(200)
    first, last = match.groups()
    if first:
        start = int(first)
        end = min(int(last) + 1, size) if last else size
    else:
        start = max(size - int(last or 0), 0)  # `-N` asks for the last N bytes.
        end = size
    if start < end:
        return Selection(206, start, end - start)
    return Selection(416 if size else 200)


def may_gzip(headers: Mapping[str, str]) -> bool:
    """Tell whether the reply may be gzipped. A partial or conditional request wants the file's own bytes."""
    if any(name in headers for name in _CONDITIONS):
        return False
    for offer in headers.get("accept-encoding", "").lower().split(","):
        encoding, _, quality = offer.partition(";")
        if encoding.strip() == "gzip" and not _ZERO_QUALITY.fullmatch(quality):
            return True
    return False


def _fails_precondition(headers: Mapping[str, str], modified_seconds: int) -> bool:
    if headers.get("if-match", "*") != "*":
        return True
    unmodified_since = _parse_date(headers.get("if-unmodified-since"))
    return unmodified_since is not None and modified_seconds > unmodified_since


def _is_cached(headers: Mapping[str, str], modified_seconds: int) -> bool:
    if "if-none-match" in headers:
        return headers["if-none-match"] == "*"
    modified_since = _parse_date(headers.get("if-modified-since"))
    return modified_since is not None and modified_seconds <= modified_since


def _parse_date(date: str | None) -> int | None:
    """Return an HTTP date as Unix seconds, or None if it is missing or malformed."""
    try:
        moment = parsedate_to_datetime(date or "")
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        return None
