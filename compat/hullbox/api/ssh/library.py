"""Imports AsyncSSH for the other modules, without letting it search for its optional C libraries.

That search runs `ldconfig`, `gcc` and `ld`, and fails without a temporary directory, which a cluster's replica lacks.
The libraries only add algorithms that no client needs.
"""

import ctypes.util

_find_library = ctypes.util.find_library
ctypes.util.find_library = lambda name: None
try:
    import asyncssh
    from asyncssh.channel import SSHChannel
finally:
    ctypes.util.find_library = _find_library

__all__ = ["SSHChannel", "asyncssh"]
