"""Keeps the engine's records of what should exist, in SQLite or PostgreSQL.

A store is a class, such as `SandboxStore`, whose methods take and return the values of `hullbox.domain`. Rows and
sessions never leave this package. Most methods are one transaction, and a write is durable when its method returns.
Stores cache nothing, so several processes can share a PostgreSQL database.

Each module at this level holds the store that it is named for, apart from these:

    database    The interface through which a store opens a transaction, and the version of the schema.
    backends    That interface for SQLite and for PostgreSQL.
    queries     Counting, pagination and purging, which several stores share.
    inserts     Inserting into several tables in one round trip.
    tables      The schema. Several columns have older names than the code uses, and each of those is explained there.
    migrations  The scripts that bring an existing database up to that schema.
    mapping     The conversions between rows and domain values.
    rules       What runs inside a store's transaction: quotas, tags, the retention of builds and the event log.
    events      The stores of lifecycle events and of webhooks.
    network     The stores of services, credentials, signing keys and the audit log.
    timeline    The stores of sandboxes' timelines.
    metering    What teams have consumed over time.
    cluster     What only a cluster keeps: leases, locks, placement, warm VMs and the index of the bucket.

To add a query, add a method to the store concerned. If every create waits for it, build its statement once, and run it
with `Database.read` or `Database.write`. To store a new field, change the domain class, the table and the mapping,
and add a schema migration.
"""
