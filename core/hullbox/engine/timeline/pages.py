"""Reads one page of a timeline, forwards or backwards."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from hullbox.domain.timeline.entries import EntryKind, GapCause, NumberedEntry
from hullbox.store.timeline.reading import TimelineStore

_BATCH = 200
_MAX_SEARCHED_ENTRIES = 10_000

CatchUp = Callable[[], Awaitable[datetime]]
"""Such a function has all recorded entries stored, and returns the time up to which the timeline is complete."""


@dataclass(frozen=True)
class PageQuery:
    """Selects the first or the last entries whose numbers lie between `after` and `before`."""

    limit: int
    after: int = 0
    before: int | None = None
    kinds: Collection[str] = ()
    """If this is empty, every kind matches. Gaps always do."""
    newest_first: bool = False


@dataclass(frozen=True)
class TimelinePage:
    """Holds some consecutive entries of a timeline."""

    entries: list[NumberedEntry]
    next: int | None
    """This is the next page's `after`, or its `before` if the newest are first. None means no more entries for now."""


async def read_page(
    store: TimelineStore, team_id: str, sandbox_id: str, query: PageQuery, catch_up: CatchUp
) -> TimelinePage:
    """Read a page that has everything which was recorded before the call."""
    read = _read_backwards if query.newest_first else _read_forwards
    return await read(store, team_id, sandbox_id, query, catch_up)


def is_selected(numbered: NumberedEntry, kinds: Collection[str]) -> bool:
    return not kinds or numbered.entry.kind in kinds or numbered.entry.kind == EntryKind.GAP


async def _read_forwards(
    store: TimelineStore, team_id: str, sandbox_id: str, query: PageQuery, catch_up: CatchUp
) -> TimelinePage:
    entries: list[NumberedEntry] = []
    after = query.after
    complete_until = None
    searched = 0
    while searched < _MAX_SEARCHED_ENTRIES:
        if query.before is not None and after >= query.before - 1:
            return TimelinePage(entries, None)
        batch = await store.numbered_entries(sandbox_id, after, _batch_size(query, entries), query.before)
        if not batch:
            complete_until = complete_until or await catch_up()
            has_numbered = await store.number_new_entries(team_id, sandbox_id, complete_until)
            # Another reader may have numbered them meanwhile.
            if not has_numbered and not await store.numbered_entries(sandbox_id, after, 1):
                return TimelinePage(entries, None)
        for numbered in batch:
            if is_selected(numbered, query.kinds):
                if len(entries) == query.limit:
                    return TimelinePage(entries, after)
                entries.append(numbered)
            after = numbered.number
        searched += len(batch)
    return TimelinePage(entries, after)


async def _read_backwards(
    store: TimelineStore, team_id: str, sandbox_id: str, query: PageQuery, catch_up: CatchUp
) -> TimelinePage:
    before = query.before
    # New entries get the highest numbers, so they matter only if `before` has not been given out yet.
    if before is None or not await store.numbered_entries(sandbox_id, before - 1, 1):
        complete_until = await catch_up()
        while await store.number_new_entries(team_id, sandbox_id, complete_until):
            pass
    entries: list[NumberedEntry] = []
    searched = 0
    while searched < _MAX_SEARCHED_ENTRIES:
        size = _batch_size(query, entries)
        batch = await store.numbered_entries(sandbox_id, query.after, size, before, newest_first=True)
        if not batch:
            return TimelinePage(entries, None)
        for numbered in batch:
            if is_selected(numbered, query.kinds):
                if len(entries) == query.limit:
                    return TimelinePage(entries, before)
                entries.append(numbered)
            before = _first_number(numbered)
        searched += len(batch)
    return TimelinePage(entries, before)


def _batch_size(query: PageQuery, entries: list[NumberedEntry]) -> int:
    """Return how many entries to read next. One more than the page needs shows whether another page follows."""
    return _BATCH if query.kinds else query.limit + 1 - len(entries)


def _first_number(numbered: NumberedEntry) -> int:
    """Return the lowest number that an entry stands for. A gap has the number of the last entry that it replaces."""
    entry = numbered.entry
    if entry.kind == EntryKind.GAP and entry.action == GapCause.TRIMMED:
        return numbered.number - int(entry.fields["entries"]) + 1
    return numbered.number
