"""Counts the bytes of one sandbox's egress as they pass, for reports of usage.

The audit log has the same bytes, but only once a connection has ended, which may be days later or never be recorded.
"""

import asyncio
import logging
import time
import uuid
from datetime import UTC, datetime

from hullbox.domain.metering.traffic import TrafficCount
from hullbox.gateway.state import GatewayState, StateError

log = logging.getLogger(__name__)

SAVE_SECONDS = 10
"""A gateway that is killed loses the count of the bytes that have passed in at most this long."""
_HOUR_SECONDS = 3600


class TrafficCounter:
    """Keeps a sandbox's `TrafficCount` for the present hour, and saves it for the engine to collect."""

    def __init__(self, state: GatewayState, sandbox_id: str) -> None:
        self._state = state
        self._sandbox_id = sandbox_id
        self._hour: float | None = None
        self._id = ""
        self._started_at = datetime.now(UTC)
        self._sent_bytes = 0
        self._received_bytes = 0
        self._save_timer: asyncio.TimerHandle | None = None

    def add(self, byte_count: int, *, is_from_guest: bool) -> None:
        if not byte_count:
            return
        now = time.time()
        if now // _HOUR_SECONDS != self._hour and self.save():
            self._hour = now // _HOUR_SECONDS
            self._id = uuid.uuid4().hex
            self._started_at = datetime.fromtimestamp(now, UTC)
            self._sent_bytes = self._received_bytes = 0
        if is_from_guest:
            self._sent_bytes += byte_count
        else:
            self._received_bytes += byte_count
        self._save_soon()

    def save(self) -> bool:
        """Save the count if it has grown, and say whether all of it is saved. After a failure, this is tried again."""
        if self._save_timer is None:
            return True
        self._save_timer.cancel()
        self._save_timer = None
        count = TrafficCount(self._id, self._sandbox_id, self._started_at, self._sent_bytes, self._received_bytes)
        try:
            self._state.write_traffic(count)
        except StateError as error:
            log.warning("Will save the traffic count of sandbox %s again: %s", self._sandbox_id, error)
            self._hour = time.time() // _HOUR_SECONDS  # The count goes on, so that no chunk waits for another attempt.
            self._save_soon()
            return False
        return True

    def _save_soon(self) -> None:
        if self._save_timer is None:
            self._save_timer = asyncio.get_running_loop().call_later(SAVE_SECONDS, self.save)
