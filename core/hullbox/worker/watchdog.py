"""Freezes this host's VMs before the worker's lease ends, whatever has become of the other processes.

It asks nothing of them: it reads one file, and signals whatever is in the VMs' cgroups.
"""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from hullbox.host.lease import LeaseFile
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.2


def guard(lease: LeaseFile, cgroups: Cgroups, on_guard: Callable[[], None]) -> None:
    """Blocks. It outlives the supervisor for as long as a VM runs, and leaves none running unless it is replaced."""
    supervisor, was_held = os.getppid(), None
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.nice(-20)
    lease.guard = os.getpid()
    on_guard()
    while lease.guard == os.getpid():
        if signal.sigtimedwait([signal.SIGTERM], _LOOK_SECONDS):
            return _signal_all(cgroups, signal.SIGSTOP)
        is_held, is_alone = lease.is_held, os.getppid() != supervisor
        # At each look, since the worker may have started another.
        if not is_held:
            _signal_all(cgroups, signal.SIGSTOP)
        elif not was_held:
            _signal_all(cgroups, signal.SIGCONT)
        if was_held is not None and is_held != was_held and cgroups.names():
            log.warning("The lease is renewed, and VMs run again" if is_held else "The lease is ending: VMs are frozen")
        if lease.is_revoked and not is_alone:
            os.kill(supervisor, signal.SIGTERM)
        if is_alone and not (is_held and cgroups.names()):
            break
        was_held = is_held
    return None


def _signal_all(cgroups: Cgroups, number: signal.Signals) -> None:
    for name in cgroups.names():
        with suppress(OSError):  # The cgroup has just been removed.
            for pid in cgroups.pids(name):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
