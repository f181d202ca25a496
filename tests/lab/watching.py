"""Passes on the lab VM's output, and notices when that VM or its tests have stopped."""

import os
import select
import socket
import sys
import time
from contextlib import suppress

# A run that has printed nothing for this long is ended. No test takes half of it, even on half a core.
SILENCE_SECONDS = 30 * 60
# The VM touches a file every ten seconds. Without that, its kernel has stopped and no test's own limit can fire.
DEAD_SECONDS = 5 * 60


def watch(vm, heartbeat, monitor):
    """Return when the VM ends. Exit with an error if it or its tests hang."""
    heartbeat.touch()
    last_output_at = time.time()
    while True:
        if select.select([vm.stdout], [], [], 1)[0]:
            output = os.read(vm.stdout.fileno(), 1 << 16)
            if not output:
                return
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
            last_output_at = time.time()
            continue
        seconds_since_heartbeat = time.time() - heartbeat.stat().st_mtime
        if seconds_since_heartbeat > DEAD_SECONDS:
            sys.exit(f"\nThe lab VM's kernel has not run for {DEAD_SECONDS} s. Its CPU:\n{_cpu_state(monitor)}")
        if time.time() - last_output_at > SILENCE_SECONDS:
            sys.exit(f"\nThe lab VM runs, but its tests have printed nothing for {SILENCE_SECONDS} s.")
        # QEMU 7.2 now and then leaves this VM's CPU halted with a timer interrupt pending. The timer is one-shot, so
        # nothing else would wake it. A byte on the console is another interrupt, and QEMU then delivers both.
        with suppress(BrokenPipeError):
            os.write(vm.stdin.fileno(), b".")


def _cpu_state(monitor):
    """Ask QEMU where the CPU is, and what its timer and its interrupt controller hold."""
    reply = b""
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.settimeout(2)
        connection.connect(str(monitor))
        connection.sendall(b"info registers\ninfo lapic\n")
        while data := connection.recv(1 << 16):
            reply += data
    lines = reply.decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if line.startswith(("RIP", "EIP", "CR0", "LVTT", "Timer", "ISR", "IRR")))
