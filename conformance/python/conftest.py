"""Fixtures. A case that takes `sdk`, or a fixture built on it, runs once sync and once async."""

import pytest

pytest.register_assert_rewrite("support")

from support import surface  # noqa: E402
from support.adapter import Sdk  # noqa: E402
from support.copies import Copies  # noqa: E402
from support.wire import Box  # noqa: E402
from support.workspace import Gate, Workspace  # noqa: E402

_workspaces: dict[str, Workspace] = {}
_spoiled: list[Workspace] = []


def pytest_runtest_makereport(item, call):
    if call.excinfo:
        surface.record_failure(item.module)
        # Whatever a failed case left behind must not reach the next one.
        _spoiled.extend(_workspaces.values())
        _workspaces.clear()


@pytest.fixture(scope="session", autouse=True)
def _kill_shared_sandboxes():
    yield
    for workspace in (*_spoiled, *_workspaces.values()):
        workspace.sandbox.kill()


@pytest.fixture(params=["sync", "async"])
def sdk(request):
    return Sdk(is_async=request.param == "async")


@pytest.fixture
def workspace(request):
    """The shared sandbox: the SDK's in a case that uses the SDK, and otherwise a `Box`."""
    while _spoiled:
        _spoiled.pop().sandbox.kill()
    sdk = request.getfixturevalue("sdk") if "sdk" in request.fixturenames else None
    key = "wire" if sdk is None else "async" if sdk.is_async else "sync"
    if key not in _workspaces:
        envs = {"FROM_CREATE": "sandbox"}
        if sdk is None:
            box = Box.create(envVars=envs)
            _workspaces[key] = Workspace(box, box.sh)
        else:
            sbx = sdk.create(envs=envs)
            _workspaces[key] = Workspace(sbx, lambda script, **options: sbx.commands.run(script, **options).stdout)
    return _workspaces[key]


@pytest.fixture
def sbx(sdk, workspace):
    return workspace.sandbox


@pytest.fixture
def box(workspace):
    return workspace.sandbox


@pytest.fixture
def sh(workspace):
    """Runs a script in the shared sandbox, and returns its output."""
    return workspace.sh


@pytest.fixture
def folder(workspace):
    return workspace.new_folder()


@pytest.fixture
def gate(workspace):
    return Gate(workspace)


@pytest.fixture
def copies():
    """Takes snapshots and forks, and removes them after the case."""
    made = Copies()
    yield made
    made.remove()


@pytest.fixture
def guest_server(workspace):
    """Makes sure that guest/server.py runs in the shared sandbox."""
    workspace.serve()
