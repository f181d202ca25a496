"""Stores what only a cluster has, and settles races between its replicas in PostgreSQL.

    database     One replica's connections, which stop working once the other replicas have declared it dead.
    replicas     The replicas' leases, their locks and pins, and the notifications between them.
    workers      The workers' leases and capacity.
    placement    The choice of a worker for a new VM.
    snapshots    The index of the snapshots in the bucket, and of the workers that have each in their cache.
    warm_vms     The VMs that wait in the cluster's pools.
    rate_limits  The counts behind credentials' rate limits.
    move         The copying of a single machine's records into a cluster's database.

Unlike the other stores, these use PostgreSQL's own SQL instead of the ORM. Most methods are a single statement, which
is atomic and takes one round trip. `hullbox.store.tables.cluster` explains the tables, whose names differ from the
words used here: `saved` holds snapshots, `spares` holds warm VMs, and `holds` holds locks and pins.

Every time comes from the database's clock, as `localtimestamp` in a session whose zone is UTC. So no lease depends on
two machines agreeing about the time.
"""
