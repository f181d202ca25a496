"""Lets a test watch SQLAlchemy's events on every database, while other threads are using those.

SQLAlchemy fails a statement if a listener is added or removed while it runs. So each event has one listener for good,
which calls the functions that tests have asked for.
"""

from contextlib import contextmanager
from functools import partial

import sqlalchemy

_watchers_by_event = {"before_cursor_execute": [], "commit": [], "engine_connect": []}


def _call_watchers(watchers, *arguments):
    for watcher in watchers.copy():
        watcher(*arguments)


for _name, _watchers in _watchers_by_event.items():
    sqlalchemy.event.listen(sqlalchemy.Engine, _name, partial(_call_watchers, _watchers))


@contextmanager
def watching(event_name, watcher):
    """Call `watcher` with the arguments of each such event during the block."""
    _watchers_by_event[event_name].append(watcher)
    try:
        yield
    finally:
        _watchers_by_event[event_name].remove(watcher)
