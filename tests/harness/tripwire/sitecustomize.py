"""With this directory on PYTHONPATH, the server's processes report each step to a test, and wait for its answer.

The steps include every commit to the database, since `Sqlite.writing` and `Sqlite.write` are the only ways to commit.
"""

import contextlib
import functools
import inspect
import os
import socket
import sys
import threading
from pkgutil import resolve_name

STEPS = {
    "front": """
        hullbox.store.backends.sqlite:Sqlite.writing
        hullbox.store.backends.sqlite:Sqlite.write
        hullbox.rpc.worker:WorkerClient.claim
        hullbox.rpc.worker:WorkerClient.pause
        hullbox.rpc.worker:WorkerClient.start
        hullbox.rpc.worker:WorkerClient.stop
        hullbox.rpc.worker:WorkerClient.suspend
        hullbox.rpc.worker:WorkerClient.wake
        hullbox.rpc.worker:WorkerClient.roll_back
        hullbox.rpc.worker:WorkerClient.snapshot
        hullbox.rpc.worker:WorkerClient.delete_snapshot
    """,
    "worker": """
        hullbox.worker.vm.resources:VmResources.__init__
        hullbox.worker.vm.resources:VmResources.launch
        hullbox.worker.vm.resources:VmResources.stop
        hullbox.worker.vm.manager:VmManager.pause
        hullbox.worker.vm.manager:VmManager.resume
        hullbox.worker.vm.manager:VmManager.restore
        hullbox.worker.vm.manager:VmManager.make_durable
        hullbox.worker.vmm.qemu:Qemu.save
        hullbox.worker.vmm.firecracker:Firecracker.save
        hullbox.agent_client.client:Agent.identify
        hullbox.host.files:publish
        hullbox.worker.snapshots.directory:SnapshotDirectory.remove
    """,
}


def install(names):
    link, turn = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), threading.Lock()
    link.connect(os.environ["TRIPWIRE"])

    def reached(name):
        with turn:
            link.send(name.encode())
            link.recv(1)

    def tripped(name, step):
        if name.endswith("writing"):

            @contextlib.asynccontextmanager
            async def wrapper(*args, **options):
                async with step(*args, **options) as session:
                    yield session
                reached(name)

        elif inspect.iscoroutinefunction(step):

            async def wrapper(*args, **options):
                result = await step(*args, **options)
                # An action's record follows its change, so a kill after it would only repeat the one before it.
                if not (name == "Sqlite.write" and args[1].__qualname__.startswith("ActionStore.")):
                    reached(name)
                return result

        else:

            def wrapper(*args, **options):
                result = step(*args, **options)
                reached(name)
                return result

        return functools.wraps(step)(wrapper)

    for name in names:
        module, _, path = name.partition(":")
        owner_name, _, attribute = path.rpartition(".")
        owner = resolve_name(f"{module}:{owner_name}")
        setattr(owner, attribute, tripped(path, getattr(owner, attribute)))


if "hullbox.server.child" in sys.orig_argv:
    os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="ERROR")
    install(STEPS.get(sys.orig_argv[-1], "").split())
