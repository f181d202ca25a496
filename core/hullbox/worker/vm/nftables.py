"""Loads nftables rules with the library behind the program `nft`, which takes a seventh of that program's CPU time."""

import ctypes
import threading
from functools import cache

from hullbox.domain.errors import HostError
from hullbox.host import programs

_LIBRARY_NAME = "libnftables.so.1"
# The library keeps some state outside its contexts.
_ONE_AT_A_TIME = threading.Lock()


def load_rules(ruleset: str) -> None:
    """Add the rules to the calling thread's network namespace, either all or none. This blocks."""
    library = _library()
    if library is None:
        programs.run("nft", ruleset)
        return
    with _ONE_AT_A_TIME:
        # A context has a netlink socket in the namespace that it was made in, so none can be used again.
        context = ctypes.c_void_p(library.nft_ctx_new(0))
        try:
            library.nft_ctx_buffer_error(context)
            if library.nft_run_cmd_from_buffer(context, ruleset.encode()) != 0:
                reason = library.nft_ctx_get_error_buffer(context).decode(errors="replace")
                raise HostError(f"nft failed:\n{reason[:2000].rstrip()}")
        finally:
            library.nft_ctx_free(context)


@cache
def _library() -> ctypes.CDLL | None:
    """Return the library, or None on a host whose `nft` is linked statically or keeps it in a place of its own."""
    try:
        library = ctypes.CDLL(_LIBRARY_NAME)
    except OSError:
        return None
    library.nft_ctx_new.restype = ctypes.c_void_p
    library.nft_ctx_get_error_buffer.restype = ctypes.c_char_p
    return library
