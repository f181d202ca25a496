"""Defines the keys that sign sandboxes' identity tokens."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


class KeyState(StrEnum):
    """Says where a signing key is in its life. A key is published in every state."""

    NEXT = "next"
    """It signs nothing yet. Verifiers learn it in advance, so that a rotation fails no request."""
    CURRENT = "current"
    RETIRED = "retired"
    """Its private key is deleted, but the tokens that it signed may still be valid."""


@dataclass(frozen=True)
class SigningKey:
    """Holds a signing key as it is stored, with its private key encrypted."""

    id: str
    state: KeyState
    since: datetime
    """The key entered its state at this time."""
    public_jwk: dict[str, str]
    """This is the public key, as a JSON Web Key."""
    encrypted_private_key: bytes | None = field(repr=False)
    """This is None for a retired key."""
