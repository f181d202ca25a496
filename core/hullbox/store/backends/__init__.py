"""Implements `hullbox.store.database.Database` for each kind of database.

`sqlite` is the default for a single machine. `postgres` serves a cluster, and a single machine whose settings have a
`database_url`. `selection` chooses between them. Each backend owns its connections, decides how writers exclude each
other, and turns its driver's errors into those of `hullbox.domain.errors`.
"""
