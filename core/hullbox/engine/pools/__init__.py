"""Keeps warm VMs for the templates in use, so that a create does not wait for a VM to start.

A warm VM has been restored from its template's snapshot, has run a first command, and is frozen. It has a sandbox's id
but no sandbox's record, so after a crash it is removed like any other VM without a record.

- `keys` names the pools. A template has one for each tag and size that is in use.
- `sizing` has the rule for how many warm VMs a pool should have.
- `table` lists the pools, each with its template and its sizer. It also sets each pool's minimum size, which is
  what an admin has stored for the pool, or else the setting `pool_size` for `base` and 0 for any other template.
- `registry` lists the warm VMs.
- `service` gives a warm VM to a create, and lists and resizes pools for the API. Every replica takes warm VMs, and
  learns of those that the others take.
- `refill` starts and stops warm VMs. One replica does that at a time, and is called the leader.
"""
