"""Turns an error into text that is safe to show. The command line uses it, as does a child that fails to start."""

import errno

from hullbox.domain.errors import HullboxError


def describe_error(error: HullboxError | OSError) -> str:
    """Return the message for an expected error, with advice if the disk is full."""
    if not isinstance(error, OSError):
        return printable_lines(str(error))
    message = str(error.strerror or error)
    if error.filename:
        message += f": {error.filename}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{message}. Free some space, or set HULLBOX_DATA_DIR and HULLBOX_CACHE_DIR to a larger disk."
    return f"{message}."


def printable(value: object) -> str:
    """Return the value as one line in which control characters are escaped, so that it cannot steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(value))


def printable_lines(text: str) -> str:
    """Escape control characters as `printable` does, but keep the line breaks."""
    return "\n".join(printable(line) for line in text.split("\n"))
