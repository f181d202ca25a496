"""Holds the schema migrations, which Alembic runs when the server starts on an older database.

`versions` has one script for each revision of the schema, `runner` calls Alembic, and Alembic itself loads `env`.

To change the schema, edit `hullbox.store.tables`, add the next script to `versions`, and put its revision in
`hullbox.store.database.SCHEMA`. The script must work on both SQLite and PostgreSQL. Never change one that has been
released, because the databases that have run it will not run it again.
"""
