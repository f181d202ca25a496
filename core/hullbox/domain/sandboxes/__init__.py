"""Defines a sandbox, its VM, and what a user can ask of it.

Read `sandbox` first.

    sandbox     The record of a sandbox, the request that creates one, and the events in its log.
    name        What a sandbox may be called.
    lifecycle   A sandbox's states, the transitions between them, and the policy that triggers them.
    machine     The size, disk and identity of the VM that a worker is asked to run.
    sizes       The other sizes that a template allows, and why one is refused.
    checkpoint  The earlier states to which a sandbox can be rolled back.
    changes     A request for the changes to a sandbox's files, and what it returns.
"""
