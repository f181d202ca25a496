"""Measures the rate of the host's time-stamp counter, which an emulated guest reads as its own."""

import ctypes
import mmap
import time
from functools import cache

# This is the machine code of: rdtsc; shl rdx, 32; or rax, rdx; ret
_READ_COUNTER = bytes.fromhex("0f31 48c1e220 4809d0 c3")
_INTERVAL_SECONDS = 0.1


@cache
def host_khz() -> int:
    """Measure the rate, which blocks. /proc/cpuinfo would give only the current clock speed, and that varies."""
    code = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(_READ_COUNTER)
    read_counter = ctypes.PYFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(code)))

    def sample() -> tuple[int, int]:
        """Return the counter and the time in nanoseconds, from the attempt that was interrupted least."""
        attempts = [(read_counter(), time.monotonic_ns(), read_counter()) for _ in range(100)]
        before, nanoseconds, after = min(attempts, key=lambda attempt: attempt[2] - attempt[0])
        return (before + after) // 2, nanoseconds

    first_ticks, first_nanoseconds = sample()
    time.sleep(_INTERVAL_SECONDS)
    last_ticks, last_nanoseconds = sample()
    return round((last_ticks - first_ticks) * 1_000_000 / (last_nanoseconds - first_nanoseconds))
