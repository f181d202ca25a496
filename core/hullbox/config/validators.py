"""Checks and normalises the values of settings. A `ValueError` here completes "The setting ... is wrong: "."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from urllib.parse import urlsplit

from pydantic import BeforeValidator

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import normalised
from hullbox.domain.templates.image import parse_prefix

MAX_LIST_ENTRIES = 10_000
_S3_URL = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,62}(/[A-Za-z0-9_-][A-Za-z0-9_.-]*)*")


def http_url(text: str) -> str:
    text = text.strip()
    has_bad_character = any(character.isspace() or character in '"#' for character in text)
    if not text.startswith(("http://", "https://")) or has_bad_character:
        raise ValueError(f"{text!r} is not an http:// or https:// URL")
    return text.rstrip("/")


def issuer_url(text: str) -> str:
    """Check the URL that identity tokens name as their issuer. It may have a path."""
    url = http_url(text)
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and "@" not in parts.netloc and "?" not in url and url.isascii():
            return url
    raise ValueError("it must be an ASCII URL without a login or a query, such as https://id.example.com")


def collector_url(text: str) -> str:
    """Check the URL of a collector of traces. The error does not quote it, since it may hold a password."""
    with suppress(ValueError):
        return issuer_url(text)
    raise ValueError("it must be an ASCII URL without a login or a query, such as http://localhost:4318")


def proxy_url(text: str) -> str:
    """Check a proxy's URL. The error does not quote it, since it may hold a password."""
    text = text.strip()
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme == "http" and parts.hostname and parts.port != 0 and not parts.path.strip("/"):
            return text
    raise ValueError("it is not a URL such as http://proxy.example.com:3128 or http://user:password@192.0.2.7:3128")


def database_url(text: str) -> str:
    """Check PostgreSQL's URL. The error does not quote it, since it may hold a password."""
    text = text.strip()
    if not text.startswith(("postgresql://", "postgres://")):
        raise ValueError("it is not a URL such as postgresql://user:password@db.example.com/hullbox")
    return text


def s3_url(text: str) -> str:
    text = text.strip().rstrip("/")
    if not _S3_URL.fullmatch(text):
        raise ValueError(f"{text!r} is not a URL such as s3://bucket or s3://bucket/prefix")
    return text


def split_list(value: object) -> object:
    """Split a string at its commas and spaces, and leave any other value as it is."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def string_list(value: object) -> Sequence[str]:
    """Accept a list of strings, or one string whose entries are separated by commas or spaces."""
    entries = split_list(value)
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        raise ValueError("it is not a list of strings")
    return entries


def destination_list(*, names: bool = True, addresses: bool = True) -> BeforeValidator:
    """Return a validator for a list of egress destinations, which may be names, addresses or both."""

    def parse(value: object) -> tuple[str, ...]:
        try:
            return normalised(string_list(value), "entry", MAX_LIST_ENTRIES, names=names, addresses=addresses)
        except InvalidError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(parse)


def networks(value: object) -> tuple[IPv4Network | IPv6Network, ...]:
    """Accept a list of IPv4 or IPv6 addresses and CIDR ranges."""
    return tuple(ip_network(entry) for entry in string_list(value))


def image_prefix_map(value: object) -> dict[str, str]:
    """Accept a table from one prefix of image names to another, or a list of entries of the form `from=to`."""
    if isinstance(value, dict):
        return {parse_prefix(str(old)): parse_prefix(str(new)) for old, new in value.items()}
    entries = [entry.partition("=") for entry in string_list(value)]
    return {parse_prefix(old): parse_prefix(new) for old, _, new in entries}
