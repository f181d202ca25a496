"""Generates and hashes API keys. The server stores only a key's hash and its last characters."""

import hashlib
import re
import secrets

API_KEY = re.compile(r"e2b_[0-9a-f]{40}")
"""Every key has this form, because some E2B clients refuse to send any other."""


def new_api_key() -> str:
    return "e2b_" + secrets.token_hex(20)


def hint_of(key: str) -> str:
    """Return the last characters of a key, which are shown so that people can tell their keys apart."""
    return key[-4:]


def hash_api_key(key: str) -> str:
    """Return the hash that is stored. A key holds 160 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()
