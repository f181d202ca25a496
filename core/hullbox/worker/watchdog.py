"""Freezes this host's VMs before the worker's lease ends, whatever has become of the other processes.

When a lease has ended, the cluster may start its sandboxes elsewhere, and no sandbox may run twice. The watchdog
depends on no other process: it reads one file, and signals whatever is in the VMs' cgroups.
"""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from hullbox.host.lease import LeaseFile
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)
_CHECK_INTERVAL_SECONDS = 0.2


def guard(lease: LeaseFile, cgroups: Cgroups, on_ready: Callable[[], None]) -> None:
    """Let the VMs run only while the lease is held. This blocks for the life of the watchdog's process.

    It outlives the supervisor for as long as a VM runs. It leaves no VM running when it returns, unless a newer
    watchdog has replaced it.
    """
    supervisor_pid = os.getppid()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.nice(-20)
    lease.watchdog_pid = os.getpid()
    on_ready()

    was_held: bool | None = None
    while lease.watchdog_pid == os.getpid():
        if signal.sigtimedwait([signal.SIGTERM], _CHECK_INTERVAL_SECONDS):
            _signal_all_vms(cgroups, signal.SIGSTOP)
            return
        is_held = lease.is_held
        is_orphaned = os.getppid() != supervisor_pid
        if not is_held:
            # This is repeated at each check, since the worker may have started another VM.
            _signal_all_vms(cgroups, signal.SIGSTOP)
        elif not was_held:
            _signal_all_vms(cgroups, signal.SIGCONT)
        if was_held is not None and is_held != was_held and cgroups.names():
            log.warning("The lease is renewed, and VMs run again" if is_held else "The lease is ending: VMs are frozen")
        if lease.is_revoked and not is_orphaned:
            os.kill(supervisor_pid, signal.SIGTERM)
        if is_orphaned and not (is_held and cgroups.names()):
            return
        was_held = is_held


def _signal_all_vms(cgroups: Cgroups, signal_number: signal.Signals) -> None:
    for name in cgroups.names():
        with suppress(OSError):  # The cgroup has just been removed.
            for pid in cgroups.pids(name):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
