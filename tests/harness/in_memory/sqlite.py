"""Removes two costs of SQLite that a server hardly notices, but that would be a third of the engine tests' time.

The statements, the transactions and the database are the real ones. The tests in `tests/unit/store` do not use this.
"""

import asyncio
from contextlib import contextmanager
from unittest import mock

import aiosqlite

from tests.harness.database_events import watching


class _CompiledStatements(dict):
    """Keeps compiled SQL from one test to the next, whereas SQLAlchemy compiles it anew for each database."""

    def get(self, key):
        return super().get(self._shared(key))

    def __setitem__(self, key, statement):
        super().__setitem__(self._shared(key), statement)

    @staticmethod
    def _shared(key):
        dialect, *rest = key
        return type(dialect), *rest


_COMPILED_STATEMENTS = _CompiledStatements()
_EXECUTE_IN_THREAD = aiosqlite.Connection._execute


def _use_compiled_statements(connection):
    connection.execution_options(compiled_cache=_COMPILED_STATEMENTS)


async def _execute_without_thread(_connection, function, *arguments, **options):
    """Other tasks still get to run at each call, as they do while aiosqlite waits for its thread."""
    try:
        return function(*arguments, **options)
    finally:
        await asyncio.sleep(0)


def with_threads():
    """Bring the threads back. Without them, a statement that waits for another writer would hold that writer up."""
    return mock.patch.object(aiosqlite.Connection, "_execute", _EXECUTE_IN_THREAD)


@contextmanager
def with_less_overhead():
    with (
        watching("engine_connect", _use_compiled_statements),
        mock.patch.object(aiosqlite.Connection, "_execute", _execute_without_thread),
    ):
        yield
