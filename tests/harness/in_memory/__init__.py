"""Runs the real engine against a worker and a gateway that exist only in memory, on a clock that tests control.

Nothing here needs root or a VM, and nothing runs user code. The engine is the real one, with a real SQLite database,
and it makes real gRPC calls over Unix sockets. Tests use only what a front end uses, so the engine's parts can change.

    async def test_a_sandbox_ends_at_its_timeout(installation, clock, worker):
        await installation.create(lifetime_seconds=60)
        await clock.advance(60)
        assert worker.sandbox_vms == {}

`installation` puts the parts together, and restarts or crashes the engine. `worker` and `gateway` stand in for those
processes, and `process` has what they share: the log of calls, and faults. `clock` has the event loop, whose time moves
only when there is nothing else to do. `calls` tells that loop whether a gRPC message is still on its way.

When the real worker's behaviour changes, change `worker` too, and add a case to `tests/contract`, which runs on both.
"""
