"""Lists the methods that are the main steps of a request, and wraps them in spans while traces are on.

To trace another step, add it to a table here and to docs/tracing.md. A step's span holds none of its arguments.
"""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager, contextmanager
from functools import partial, wraps
from pkgutil import resolve_name
from typing import Any

from opentelemetry.trace import Tracer

from hullbox.rpc import interceptors
from hullbox.server.tracing import http, rpc, spans

Method = Callable[..., Any]
Namer = Callable[..., str]
"""A namer gets the arguments of a call, and returns the name of its span."""

_APP = "e2b.app:E2bApp.__call__"
_AGENT_REQUEST = "agent_client.connection:Dialer.open"
ENGINE_STEPS = {
    "engine.sandboxes.operations.create:SandboxCreator.create": "sandbox.create",
    "engine.sandboxes.operations.wake:SandboxWaker.wake": "sandbox.wake",
    "engine.sandboxes.operations.suspend:SandboxSuspender.pause": "sandbox.pause",
    "engine.sandboxes.operations.suspend:SandboxSuspender.suspend": "sandbox.suspend",
    "engine.sandboxes.operations.fork:SandboxForker.fork": "sandbox.fork",
    "engine.sandboxes.operations.delete:SandboxDeleter.delete": "sandbox.delete",
    "engine.snapshots.service:SnapshotService.take_locked": "sandbox.snapshot",
    "engine.pools.service:PoolService.take": "pool.take",
    "engine.timeline.recorder:TimelineRecorder.spawn": "command.run",
    "engine.timeline.recorder:TimelineRecorder.launch": "command.launch",
    "engine.workers.directory:LocalWorkerDirectory.dial": "guest.dial",
    "engine.cluster.directory:ClusterWorkerDirectory.dial": "guest.dial",
    "store.backends.sqlite:Sqlite.write": "database.write",
    "store.backends.sqlite:Sqlite.writing": "database.write",
    "store.backends.postgres:Postgres.write": "database.write",
    "store.backends.postgres:Postgres.writing": "database.write",
}
WORKER_STEPS = {
    "worker.vm.manager:VmManager.boot": "vm.boot",
    "worker.vm.manager:VmManager.restore": "vm.restore",
    "worker.vm.manager:VmManager.pause": "vm.pause",
    "worker.vm.manager:VmManager.resume": "vm.resume",
    "worker.vm.manager:VmManager.save": "vm.save",
    "worker.vm.manager:VmManager.make_durable": "vm.sync",
    "worker.sandboxes.running:RunningSandbox.activate": "vm.activate",
    "worker.sandboxes.running:RunningSandbox.stop": "vm.stop",
    "worker.snapshots.bucket_backend:BucketSnapshotBackend.store": "snapshot.upload",
    "worker.snapshots.bucket_backend:BucketSnapshotBackend._ensure_cached": "snapshot.fetch",
}


@contextmanager
def instrumented(tracer: Tracer, *, is_worker: bool) -> Iterator[None]:
    """Wrap the steps of a worker, or else those of a front end and its engine, until the block ends."""
    with ExitStack() as undo:
        for path, name in (WORKER_STEPS if is_worker else ENGINE_STEPS).items():
            _wrap(undo, path, partial(_traced_step, tracer, _always(name)))
        _wrap(undo, _AGENT_REQUEST, partial(_traced_step, tracer, _name_of_agent_request))
        if is_worker:
            interceptors.for_servers.append(rpc.ServerSpans(tracer))
            undo.callback(interceptors.for_servers.pop)
        else:
            _wrap(undo, _APP, partial(http.traced_app, tracer))
            interceptors.for_channels.append(rpc.ClientSpans(tracer))
            undo.callback(interceptors.for_channels.pop)
        yield


def _always(name: str) -> Namer:
    return lambda *arguments, **options: name


def _name_of_agent_request(dialer: object, operation: str, arguments: object) -> str:
    return f"agent.{operation}"


def _wrap(undo: ExitStack, path: str, wrapper: Callable[[Method], Method]) -> None:
    class_path, _, method_name = path.rpartition(".")
    owner = resolve_name(f"hullbox.{class_path}")
    method = vars(owner)[method_name]
    setattr(owner, method_name, wrapper(method))
    undo.callback(setattr, owner, method_name, method)


def _traced_step(tracer: Tracer, namer: Namer, method: Method) -> Method:
    """Wrap a coroutine, an asynchronous generator or an asynchronous context manager. Only a trace gets a span."""
    in_span: Method
    if inspect.iscoroutinefunction(method):
        in_span = _coroutine_in_span
    elif inspect.isasyncgenfunction(method):
        in_span = _generator_in_span
    else:
        assert inspect.isasyncgenfunction(inspect.unwrap(method))
        in_span = _context_in_span

    @wraps(method)
    def step(*arguments: Any, **options: Any) -> Any:
        call = partial(method, *arguments, **options)
        return in_span(tracer, namer(*arguments, **options), call) if spans.is_in_trace() else call()

    return step


async def _coroutine_in_span(tracer: Tracer, name: str, call: Method) -> Any:
    with spans.started(tracer, name) as span, spans.as_current(span):
        return await call()


async def _generator_in_span(tracer: Tracer, name: str, call: Method) -> AsyncGenerator[Any]:
    with spans.started(tracer, name) as span:
        async with aclosing(call()) as items:
            while True:
                with spans.as_current(span):
                    try:
                        item = await anext(items)
                    except StopAsyncIteration:
                        return
                yield item


@asynccontextmanager
async def _context_in_span(tracer: Tracer, name: str, call: Method) -> AsyncIterator[Any]:
    with spans.started(tracer, name) as span:
        async with AsyncExitStack() as stack:
            with spans.as_current(span):
                value = await stack.enter_async_context(call())
            yield value
