"""Steps of set-up that overlap still report their failures, and leave no program running."""

import signal
import sys
import threading
from pathlib import Path
from queue import Queue

import pytest

from hullbox.domain.errors import HostError
from hullbox.host import programs
from hullbox.images.background import in_background
from tests.harness.waiting import PATIENCE_SECONDS, wait_until


def test_the_work_runs_during_the_block():
    both = threading.Barrier(2, timeout=PATIENCE_SECONDS)
    arrivals = []
    with in_background(lambda: arrivals.append(both.wait())):
        arrivals.append(both.wait())
    assert sorted(arrivals) == [0, 1]


def test_a_failure_of_the_work_is_raised_once_the_block_has_finished():
    outputs = []
    with (
        pytest.raises(HostError, match="sh failed:\n  no such package"),
        in_background(lambda: programs.run("sh", "-c", "echo no such package; false")),
    ):
        outputs.append(programs.run("echo", "installed"))
    assert outputs == ["installed\n"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, HostError])
def test_a_failure_of_the_block_kills_nested_work_and_waits_for_its_clean_up(error):
    pids = Queue()
    cleaned_up = []

    def silent_step():
        try:
            programs.run("sh", "-c", "echo $$; exec sleep 3600", on_line=pids.put, timeout_seconds=3600)
        finally:
            with pytest.raises(HostError, match="sleep failed"):
                programs.run("sleep", "3600", timeout_seconds=3600)
            cleaned_up.append(True)

    def two_steps():
        with in_background(silent_step):
            silent_step()

    with pytest.raises(error, match="the block's own"), in_background(two_steps):  # noqa: PT012
        started = [pids.get(timeout=PATIENCE_SECONDS) for _ in range(2)]
        raise error("the block's own")
    assert cleaned_up == [True, True]
    assert [pid for pid in started if Path("/proc", pid).exists()] == []


def test_an_interrupt_that_is_delivered_to_the_works_thread_still_stops_the_work():
    main_id = threading.main_thread().ident
    block_has_ended = threading.Event()
    errors = []

    def is_waiting():
        return block_has_ended.is_set() and sys._current_frames()[main_id].f_code.co_name == "wait"

    def interrupted_step():
        wait_until(is_waiting, "the main thread waits for the work")
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        try:
            programs.run("sleep", "3600", timeout_seconds=PATIENCE_SECONDS)
        except HostError as error:
            errors.append(str(error))

    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), in_background(interrupted_step):
            block_has_ended.set()
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert errors == ["sleep failed:\n"]
