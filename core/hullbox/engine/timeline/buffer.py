"""Holds recorded entries in memory, and stores them in batches. Masking happens here too, off the requests' path."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakSet

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.timeline.entries import Entry, EntryKind, GapCause, NewEntry, TimelineLevel, lowest_level
from hullbox.domain.timeline.excerpt import Excerpt, masked_text
from hullbox.domain.timeline.masking import Masker, Secret, secrets_in_env
from hullbox.store.timeline.writers import TimelineWriterStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1
MAX_BUFFERED_BYTES = 64 * 1024 * 1024
_FLUSH_AT_BYTES = MAX_BUFFERED_BYTES // 16
# This is about what an entry takes apart from its texts, with the sandbox's record that it keeps alive.
_ENTRY_BYTES = 4096
# The server chooses these values, or they are names. A variable that happens to equal one must not hide it.
_UNMASKED_FIELDS = frozenset({"command_id", "cell_id", "session_id", "protocol", "reason", "output_withheld", "user"})

CredentialValues = Callable[[Collection[Sandbox]], Awaitable[Mapping[str, list[Secret]]]]
"""Such a function returns the names and values of the credentials that apply to each sandbox, by the sandbox's id."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Operation:
    """Holds what the entries of one command, cell, file operation or session have in common."""

    sandbox: Sandbox
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These variables of its own are masked along with the sandbox's."""
    level: TimelineLevel = TimelineLevel.FULL
    """This is the lowest level that has applied at any of its entries."""
    output_withheld: str = ""
    """This is set, to the reason, if its output may repeat what someone has typed or sent, or was turned off."""
    credentials: tuple[Secret, ...] = field(default=(), repr=False)
    """These applied at its earlier entries. They stay masked even if they have been revoked since."""

    def __post_init__(self) -> None:
        self.level = lowest_level(self.sandbox.policy.timeline)


class _Pending(NamedTuple):
    operation: Operation
    at: datetime
    kind: EntryKind
    action: str
    fields: Mapping[str, Any]
    output: Mapping[str, Excerpt]


class EntryBuffer:
    """Takes entries without waiting. When it is full, it counts what it drops, and later stores that as a gap."""

    def __init__(
        self,
        store: TimelineWriterStore,
        tasks: BackgroundTasks,
        credential_values: CredentialValues,
        on_stored: Callable[[Counter[str]], None],
    ) -> None:
        """`on_stored` gets the number of bytes that a batch has added for each team."""
        self._store = store
        self._tasks = tasks
        self._credential_values = credential_values
        self._on_stored = on_stored
        self._pending: list[_Pending] = []
        self._size_bytes = 0
        """This includes the batch that is being stored."""
        self._overflows: dict[str, NewEntry] = {}
        self._open_operations: WeakSet[Operation] = WeakSet()
        self._lock = asyncio.Lock()
        self.timer = WakeupTimer()
        """This fires when `flush` is due."""

    def add(
        self,
        operation: Operation,
        kind: EntryKind,
        action: str,
        fields: Mapping[str, Any],
        output: Mapping[str, Excerpt] | None = None,
        at: datetime | None = None,
    ) -> None:
        """Record an entry. Its texts are masked and shortened when it is stored."""
        if operation.level == TimelineLevel.OFF:
            return
        self._open_operations.add(operation)
        pending = _Pending(operation, at or datetime.now(UTC), kind, action, fields, output or {})
        size_bytes = _size_in_memory(pending)
        if self._size_bytes + size_bytes > MAX_BUFFERED_BYTES:
            self._count_as_dropped(pending)
        else:
            self._pending.append(pending)
            self._size_bytes += size_bytes
        self.timer.set_in(0 if self._size_bytes > _FLUSH_AT_BYTES else FLUSH_SECONDS)

    async def flush(self) -> None:
        """Return when all that has been recorded so far is stored. After a failure, it is kept for the next time."""
        if self._pending or self._overflows or self._lock.locked():
            # If a commit were cancelled, nobody would know whether to repeat it.
            await self._tasks.finish(self._flush())

    async def withhold_turned_off_output(self) -> None:
        """Withhold the output of what is under way in sandboxes that record none now, even if they do when it ends."""
        operations = [operation for operation in self._open_operations if not operation.output_withheld]
        if operations:
            levels = await self._store.levels({operation.sandbox.id for operation in operations})
            for operation in operations:
                if levels.get(operation.sandbox.id) != TimelineLevel.FULL:
                    operation.output_withheld = "turned_off"

    async def _flush(self) -> None:
        async with self._lock:
            now = datetime.now(UTC)
            batch = self._pending
            batch_bytes = self._size_bytes
            overflows = self._overflows
            if not batch and not overflows:
                return
            self._pending = []
            self._overflows = {}
            try:
                entries = await self._prepare(batch, overflows)
                added_bytes = await self._store.add(entries, now) if entries else Counter()
            except Exception as error:
                for overflow in overflows.values():
                    self._add_to_overflow(overflow)
                if isinstance(error, HullboxError):
                    self._pending[:0] = batch
                else:  # It is a bug, and would only happen again.
                    self._size_bytes -= batch_bytes
                    for pending in batch:
                        self._count_as_dropped(pending)
                self.timer.set_in(FLUSH_SECONDS)
                raise
            self._size_bytes -= batch_bytes
            self._on_stored(added_bytes)

    async def _prepare(self, batch: list[_Pending], overflows: dict[str, NewEntry]) -> list[NewEntry]:
        sandboxes = {pending.operation.sandbox.id: pending.operation.sandbox for pending in batch}
        levels = await self._store.levels(sandboxes.keys() | overflows.keys())
        recorded_ids = {sandbox_id for sandbox_id, level in levels.items() if level != TimelineLevel.OFF}
        for pending in batch:
            operation = pending.operation
            operation.level = lowest_level(operation.level, levels.get(operation.sandbox.id, TimelineLevel.OFF))
        batch = [pending for pending in batch if pending.operation.level != TimelineLevel.OFF]
        entries = [gap for sandbox_id, gap in overflows.items() if sandbox_id in recorded_ids]
        if batch:
            credentials = await self._credential_values(sandboxes.values())
            entries += await asyncio.to_thread(_masked_entries, batch, credentials)
        return entries

    def _count_as_dropped(self, pending: _Pending) -> None:
        sandbox = pending.operation.sandbox
        if not self._overflows:
            log.warning("Entries of timelines are being dropped, because the database has not taken the earlier ones")
        gap = Entry(pending.at, EntryKind.GAP, GapCause.OVERFLOW, {"entries": 1})
        self._add_to_overflow(NewEntry(sandbox.team_id, sandbox.id, gap))

    def _add_to_overflow(self, gap: NewEntry) -> None:
        counted = self._overflows.setdefault(gap.sandbox_id, gap)
        if counted is not gap:
            counted.entry.fields["entries"] += gap.entry.fields["entries"]


def _size_in_memory(pending: _Pending) -> int:
    operation = pending.operation
    texts = (*pending.fields.values(), *operation.env.values(), *operation.sandbox.env.values())
    text_bytes = sum(len(text) for text in texts if type(text) is str)
    return _ENTRY_BYTES + text_bytes + sum(excerpt.held_bytes for excerpt in pending.output.values())


def _masked_entries(batch: list[_Pending], credentials: Mapping[str, list[Secret]]) -> list[NewEntry]:
    """Turn the batch into what may be stored. This blocks."""
    maskers: dict[tuple[str, int], Masker] = {}
    entries = []
    for operation, at, kind, action, fields, output in batch:
        sandbox = operation.sandbox
        current = credentials.get(sandbox.id, [])
        key = (sandbox.id, sandbox.network.version)
        if key not in maskers:
            maskers[key] = Masker(current + _secrets_of(sandbox))
        revoked = [secret for secret in operation.credentials if secret not in current]
        operation.credentials = (*current, *revoked)
        own_secrets = revoked + secrets_in_env(operation.env)
        masker = Masker(own_secrets, base=maskers[key]) if own_secrets else maskers[key]

        masked = {
            name: masked_text(value, masker if name not in _UNMASKED_FIELDS else Masker())
            if isinstance(value, str)
            else value
            for name, value in fields.items()
        }
        withheld = "turned_off" if operation.level == TimelineLevel.NO_OUTPUT else operation.output_withheld
        if output and withheld:
            masked["output_withheld"] = withheld
        else:
            masked |= {name: excerpt.masked(masker) for name, excerpt in output.items()}
        entries.append(NewEntry(sandbox.team_id, sandbox.id, Entry(at, kind, action, masked)))
    return entries


def _secrets_of(sandbox: Sandbox) -> list[Secret]:
    secrets = [("access-token", sandbox.access_token)]
    if sandbox.ingress.token:
        secrets.append(("ports-token", sandbox.ingress.token))
    for headers in sandbox.network.headers.values():
        secrets += secrets_in_env(headers)
    return secrets + secrets_in_env(sandbox.env)
