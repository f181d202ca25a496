"""Waits for a condition, so that no test has to sleep for a fixed time."""

import time

# Far above any honest wait, even in the lab. It only turns a hang into a failure.
PATIENCE_SECONDS = 240


def wait_until(condition, what, timeout=PATIENCE_SECONDS):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}"
        time.sleep(0.05)
    return value
