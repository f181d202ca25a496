"""Chooses the database."""

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.database import Database


def database_of(settings: Settings) -> Database:
    return Postgres(settings.database_url) if settings.database_url else Sqlite(Layout(settings.data_dir).database)
