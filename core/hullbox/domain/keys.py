"""API keys. Only their hashes are stored."""

import hashlib
import re
import secrets

# Some E2B clients refuse to send a key of any other shape.
API_KEY = re.compile(r"e2b_[0-9a-f]{40}")


def new_api_key() -> str:
    return "e2b_" + secrets.token_hex(20)


def hint_of(key: str) -> str:
    return key[-4:]


def hash_api_key(key: str) -> str:
    """A key holds 160 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()
