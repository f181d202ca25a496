"""Checks the timer that an emulated guest has calibrated while it booted.

The guest's kernel measures its APIC timer once, for 0.1 s. If the host interrupts that, the guest's timers fire late
for as long as its memory lives, and so in every sandbox of a template. No kernel argument can give the rate.
"""

import re

from hullbox.agent_client.client import Agent
from hullbox.guest.protocol import RefusedError

# QEMU's APIC counts at 1 GHz, which Linux divides by 16 and keeps as ticks for each 2**32 ns.
_TRUE_RATE = 2**32 // 16
_TOLERANCE = 0.03
_MAX_LIST_BYTES = 1024 * 1024
_APIC_TIMER_RATE = re.compile(rb"Clock Event Device: lapic\n(?: .*\n){1,8}? mult: +(\d{1,20})\n")


async def is_accurate(agent: Agent) -> bool:
    """Tell whether the guest uses the APIC timer, at its true rate. A kernel that lists no timers passes."""
    listing = b""
    try:
        async with agent.transfers.download("/proc/timer_list", "root") as download:
            async for chunk in download.chunks():
                listing += chunk
                if len(listing) > _MAX_LIST_BYTES:
                    break
    except RefusedError:
        return True
    match = _APIC_TIMER_RATE.search(listing)
    if match is None:
        return False
    measured_rate = int(match[1])
    return abs(measured_rate / _TRUE_RATE - 1) <= _TOLERANCE
