"""Records the statements that a store runs, and counts SQLite's instructions for them, which unlike time repeat."""

import sqlite3
from contextlib import closing, contextmanager

from tests.harness.database_events import watching


@contextmanager
def recorded_statements():
    """Yield a list that gets each statement that is run during the block, with its parameters."""
    statements = []

    def remember(connection, cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    with watching("before_cursor_execute", remember):
        yield statements


def count_steps(path, statements):
    """Run the statements again on this file, and return how many instructions that took."""
    steps = []
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT * FROM teams").fetchall()  # Reading the schema takes instructions too.
        connection.set_progress_handler(lambda: steps.append(1), 1)
        for statement, parameters in statements:
            connection.execute(statement, parameters).fetchall()
    return len(steps)
