"""What the runner says about the server, and how long to wait for it."""

import math
import os
import secrets
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
URL = os.environ["E2B_API_URL"]
API_KEY = os.environ["E2B_API_KEY"]
PATIENCE = float(os.environ["CONFORMANCE_PATIENCE"])
WAIT_SECONDS = 30 * PATIENCE
BOOT_SECONDS = 4 * WAIT_SECONDS
# Outlasts a run, and leaves room to extend it under the one hour that some servers allow.
LIFETIME_SECONDS = min(3000, math.ceil(600 * PATIENCE))
# For a deadline that a case waits out.
BRIEF_SECONDS = math.ceil(PATIENCE)

WRONG_API_KEY = "e2b_" + "0" * 40
UNKNOWN_SANDBOX = "i" + "0" * 20
UNKNOWN_PID = 4_000_000
START_SERVER = 'python3 -c "$SOURCE"'
SERVER_ENV = {"SOURCE": (ROOT / "guest/server.py").read_text()}


def unique() -> str:
    return secrets.token_hex(6)


def own_name() -> str:
    """For a template or a volume. By it the runner finds and removes them."""
    return f"conformance-{os.environ['CONFORMANCE_RUN_ID']}-{unique()}"


def labelled(metadata: dict[str, str] | None = None) -> dict[str, str]:
    """Metadata with the label by which the runner finds this run's sandboxes. Every create and list needs it."""
    return {"conformance-run": os.environ["CONFORMANCE_RUN_ID"], **(metadata or {})}


def track(sandbox_id: str) -> None:
    """Has the runner remove that sandbox, labelled or not, and every snapshot of it."""
    with Path(os.environ["CONFORMANCE_LEDGER"]).open("a") as ledger:
        ledger.write(f"{sandbox_id}\n")


def wait_for(probe, what: str, seconds: float = WAIT_SECONDS):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Waited {seconds:g} s for {what}"
        time.sleep(0.05)
    return value
