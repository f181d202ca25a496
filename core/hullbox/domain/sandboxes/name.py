"""Defines what a sandbox may be called, and the error for a name that another sandbox has."""

import re

from hullbox.domain.errors import ConflictError, InvalidError
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, Sandbox

SANDBOX_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")
"""Every name has this form, and so has every id. There are no capitals, because `ssh` lowers those of a host name."""


class NameTakenError(ConflictError):
    """Another of the team's sandboxes has the name."""

    def __init__(self, holder: Sandbox) -> None:
        super().__init__(f"Sandbox {holder.id} already has the name {holder.name!r}")
        self.holder = holder


def is_name(text: str) -> bool:
    """Say whether a sandbox could have this name. No text can be both a name and an id."""
    return bool(SANDBOX_NAME.fullmatch(text)) and not SANDBOX_ID.fullmatch(text)


def check_name(name: str) -> None:
    if SANDBOX_ID.fullmatch(name):
        raise InvalidError("A sandbox's name cannot have the form of an id, which is i and 20 letters or digits")
    if not is_name(name):
        raise InvalidError(
            "A sandbox's name must be 1 to 63 lower-case letters, digits, dots, dashes or underscores, "
            "and start with a letter or a digit"
        )
