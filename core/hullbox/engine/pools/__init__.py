"""Keeps warm VMs for the templates in use, so that a create does not wait for a VM to start.

A warm VM has been restored from its template's snapshot, has run a first command, and is frozen. It has a sandbox's id
but no sandbox's record, so after a crash it is removed like any other VM without a record.

- `sizing` has the rule for how many warm VMs a pool should have.
- `table` lists the pools, each with its template and its sizer.
- `registry` lists the warm VMs.
- `service` is what creates and the API call. Every replica takes warm VMs, and learns of the others' takes.
- `refill` starts and stops warm VMs. One replica does that at a time, and is called the leader.
"""
