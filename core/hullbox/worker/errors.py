"""Gives a failure on the host a message that a client may see."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hullbox.domain.errors import NoCapacityError, VmError

log = logging.getLogger(__name__)


@contextmanager
def translate_host_errors() -> Iterator[None]:
    """Turn an `OSError` into `NoCapacityError` if the disk is full, and otherwise log it and raise `VmError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoCapacityError("The server's disk is full. Free some space in its data directory.") from error
        log.exception("A step on the host failed")
        raise VmError(f"A step on the host failed: {error.strerror or error}. The server's log has more.") from error
