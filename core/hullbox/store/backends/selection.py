"""Chooses a single machine's database from its settings."""

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.database import Database


def select_database(settings: Settings, process_count: int = 1) -> Database:
    """Return the PostgreSQL database that the settings name, or else the SQLite file in the data directory.

    `process_count` says how many front ends will share it.
    """
    if settings.database_url:
        # A server that uses SQLite does not spend memory on the driver.
        from hullbox.store.backends.postgres import Postgres

        return Postgres(settings.database_url, process_count=process_count)
    return Sqlite(Layout(settings.data_dir).database, takes_turns=process_count > 1)
