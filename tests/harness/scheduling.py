"""Groups and orders the tests that need VMs, so that two processes finish them at about the same time.

The tests of one group run in one process, one after another. Each process takes the next group when it is free.
"""

from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# The tests in each of these directories share one server or cluster, which is slow to set up.
_ONE_GROUP_EACH = {"cluster", "desktop", "egress", "frameworks", "mcp_gateway", "templates", "upgrade"}
# Long groups start first. The cluster's leases are short, so it starts after the lab and the code interpreter's build,
# which each take all the CPU that they can get.
_FIRST_GROUPS = [
    "lab/test_firecracker",
    "interpreter",
    "templates",
    "engine/test_crashes",
    "cluster",
    "deploy/test_quickstart",
    "egress",
    "conformance/test_suite",
    "upgrade",
    "frameworks",
]


def schedule(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    items.sort(key=_position_of)


def _group_of(item):
    if "building_interpreter" in item.fixturenames or "interpreter_cache" in item.fixturenames:
        return "interpreter"
    path = item.path.relative_to(TESTS)
    if path.parts[0] in _ONE_GROUP_EACH:
        return path.parts[0]
    return str(path.with_suffix(""))


def _position_of(item):
    group = _group_of(item)
    position = _FIRST_GROUPS.index(group) if group in _FIRST_GROUPS else len(_FIRST_GROUPS)
    # A test of the server while it builds the code interpreter has to come before those that wait for that build.
    watches_the_build = "building_interpreter" in item.fixturenames and "interpreter_server" not in item.fixturenames
    return position, not watches_the_build
