"""Starts several engines on one installation. Each is yielded as a view of it, which has that engine."""

from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from unittest import mock

from hullbox.engine import local
from hullbox.engine.pools.registry import InMemoryWarmVmRegistry
from tests.harness.asynchronous import entered
from tests.harness.in_memory import sqlite
from tests.harness.in_memory.coordinator import LinkedCoordinator
from tests.harness.in_memory.installation import RETRY_SECONDS, extra_env
from tests.harness.siblings import connected_siblings


@contextmanager
def as_replicas(installation, runner):
    """The two share only what a cluster's replicas do: the database, a coordinator's services and the warm VMs."""
    with (
        mock.patch.object(local, "Coordinator", partial(LinkedCoordinator, [])),
        mock.patch.object(local, "InMemoryWarmVmRegistry", return_value=InMemoryWarmVmRegistry()),
        _started(installation, runner, [None, None]) as views,
    ):
        yield views


@contextmanager
def as_siblings(installation, runner, count=2):
    """They are connected as the front ends of a standalone server are."""
    with entered(runner, connected_siblings(count)) as siblings, _started(installation, runner, siblings) as views:
        yield views


@contextmanager
def _started(installation, runner, siblings):
    with ExitStack() as undo:
        undo.enter_context(sqlite.with_threads())
        views = [copy(installation) for _ in siblings]
        for view, sibling in zip(views, siblings, strict=True):
            if sibling:
                undo.callback(lambda closed=sibling: runner.run(closed.close()))
            opening = local.LocalEngine.open(view.settings, view.endpoint, extra_env, view.receivers, sibling)
            view.engine = undo.enter_context(entered(runner, opening))
            runner.run(view.engine.start())
        runner.run(installation.clock.settle())
        yield views
        runner.run(installation.clock.advance(RETRY_SECONDS))
        for view in views:
            runner.run(view.assert_consistent())
