"""Turns the exception of a failed operation into the ERROR frame that the host gets."""

import errno
import os

from hullbox.guest import protocol, threads
from hullbox.guest.protocol import Code, Kind, ProtocolError, RefusedError

_CODE_OF_ERRNO = {
    errno.ENOENT: Code.NOT_FOUND,
    errno.ENOTDIR: Code.NOT_FOUND,
    errno.EEXIST: Code.EXISTS,
    errno.EISDIR: Code.INVALID,
    errno.EINVAL: Code.INVALID,
    errno.ENAMETOOLONG: Code.INVALID,
    errno.ELOOP: Code.INVALID,
    errno.ENXIO: Code.INVALID,
    errno.ENOTEMPTY: Code.INVALID,
    errno.EXDEV: Code.INVALID,
    errno.ENOTSUP: Code.INVALID,
    errno.EACCES: Code.INVALID,
    errno.EPERM: Code.INVALID,
    errno.EROFS: Code.INVALID,
    errno.EBUSY: Code.INVALID,
    errno.ETXTBSY: Code.INVALID,
    errno.EMLINK: Code.INVALID,
    errno.ENODEV: Code.INVALID,
    errno.ENOSPC: Code.NO_SPACE,
    errno.EDQUOT: Code.NO_SPACE,
    errno.EFBIG: Code.NO_SPACE,
    errno.EMFILE: Code.EXHAUSTED,
    errno.ENFILE: Code.EXHAUSTED,
    errno.ENOMEM: Code.EXHAUSTED,
    errno.EAGAIN: Code.EXHAUSTED,
}


def error_frame(error: Exception) -> bytes:
    """Encode an error for the host. An unexpected one is also reported on the console."""
    code, message = code_and_message(error)
    return protocol.message_frame({"code": code, "message": message}, Kind.ERROR)


def code_and_message(error: Exception) -> tuple[Code, str]:
    """Say how an error is reported to the host."""
    if isinstance(error, RefusedError):
        return error.code, str(error)
    if isinstance(error, OSError):
        code = _CODE_OF_ERRNO.get(error.errno or 0, Code.FAILED)
        if error.filename is None:
            return code, str(error.strerror)
        path = os.fsdecode(error.filename) if isinstance(error.filename, bytes) else error.filename
        if code == Code.NOT_FOUND:
            return code, f"path '{path}' does not exist"
        return code, f"path '{path}': {error.strerror}"
    if isinstance(error, ValueError | ProtocolError):
        return Code.INVALID, str(error)
    threads.report(error)
    return Code.FAILED, f"the agent failed: {error!r}"
