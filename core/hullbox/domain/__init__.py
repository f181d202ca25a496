"""Defines the values and errors that every other package shares. Start reading Hullbox here.

A *team* owns sandboxes, templates, volumes and credentials, and its API keys act for it. A *sandbox* is a Linux
machine that a user runs code in. It has a VM while it is running or paused, and only a snapshot while it is suspended.
A *snapshot* is a VM's disk, and usually its memory too, saved under an id. A sandbox starts from a *template*, whose
*tags* each point at a *build*. A build is the snapshot that running a *recipe* produced, or one that a user took of a
sandbox. The *engine* decides what should exist, a *worker* runs the VMs of one host, and the *gateway* carries each
sandbox's outgoing traffic, which is its *egress*.

    sandboxes     The record of a sandbox, its states, its VM and size, and its checkpoints.
    events        The history of a team's sandboxes, and the webhooks that are told of it.
    timeline      The record of what ran in a sandbox, and the masking of secrets in it.
    cluster       Which worker has a sandbox, snapshots in object storage, and warm VMs.
    templates     Templates, their builds and tags, the recipes that build them, and image references.
    dockerfile    Parses and evaluates Dockerfiles.
    network       Network policies, the destinations that they name, credentials, identity tokens and the audit log.
    team, keys    Teams, quotas and API keys.
    access        What an API key may do, and what a viewer is not shown.
    actions       The log of who changed what through the API.
    metering      What teams have consumed over time.
    measures      What a worker measures for monitoring.
    backup        The record of a backup.
    volume        Directories that outlive sandboxes.
    storage       What takes up disk space, and how much room a worker has.
    idempotency   What is kept of a request, so that repeating it gets the same reply.
    errors, ids   The expected failures, and the check of an id that becomes part of a path.

Nothing here does I/O or imports another Hullbox package. Almost every class is a frozen dataclass, so make a changed
copy with `dataclasses.replace`.

Take care when you rename a field or an enum's value. Many are stored in the database as JSON, sent to clients, or
hashed into the keys of the build cache. The native API uses some of these enums and classes directly, so their
docstrings appear in its OpenAPI document.
"""
