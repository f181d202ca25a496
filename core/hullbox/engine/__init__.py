"""Decides what should exist, records that in the database, and has the workers make it so.

Front ends call the services of an `engine.Engine`. Each subpackage manages one kind of thing:

- `sandboxes`: creating, pausing, suspending, waking, forking and deleting, with one module for each.
- `pools`: the warm VMs that make a create fast, and the rule for how many to keep.
- `snapshots`: taking snapshots, where they are stored, and deleting those that nothing needs.
- `checkpoints`: a sandbox's earlier states, rolling back to one, and what has changed since.
- `templates` and `builds`: the names and tags that sandboxes start from, and the builds behind them.
- `credentials`: the secrets that sandboxes can use, their scopes and their encryption.
- `egress`: network policies, the grants that the gateway enforces, and the audit log.
- `volumes`: the directories that outlive sandboxes.
- `webhooks`: where a team's lifecycle events are posted, and the delivery of those events.
- `timeline`: the record of what ran in each sandbox.
- `actions`: the record of who changed what through the API.
- `metering`: the reports of what teams have consumed over time.
- `guests`: connections into running sandboxes, and their metrics.
- `workers`: finding a worker, and the recurring tasks for each one.

The smaller services are single modules. `teams` has API keys and quotas, `events` lets a team follow its sandboxes,
`event_history` has their past, and `disk_usage` lists and prunes what is stored. `limits` checks requests against the
fixed limits, `idempotency` runs a repeated request once, and `maintenance` keeps VMs from starting during a drain.
`counters` counts what happens, for Prometheus.

A change first stores its intent, then calls a worker, and then stores the result. Every step can be repeated, so after
a crash `sandboxes.reconcile` finishes or undoes whatever was under way.

The services are the same on one machine (`local`) and in a cluster (`cluster`). What differs, and all state that
several processes would have to share, is gathered in `dependencies`. That includes the `coordinator`,
which has the locks, pins and notifications. A machine with several front ends has an engine in each, and the
services share what else they must through `hullbox.siblings`.
"""
