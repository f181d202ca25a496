"""The C library calls that Python's standard library lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """For functions that return -1 and set errno."""
    result: int = getattr(_libc, name)(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call_returning_errno(name: str, *arguments: object) -> None:
    """For the posix_spawn family."""
    if number := getattr(_libc, name)(*arguments):
        raise OSError(number, os.strerror(number))
