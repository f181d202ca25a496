"""Stores the `history` of backups, and makes and edits the copy of the database that a backup holds.

That copy is always a SQLite file. `copying` makes it from either kind of database and loads it into PostgreSQL, and
`editing` takes out of it whatever belongs only to the running installation.
"""
