import contextlib

import pytest
from e2b import SandboxQuery, SandboxState

from support.target import labelled, unique
from support.wire import Box

AWKWARD = {"a key/é": "50% & more=+?"}


@pytest.fixture(scope="module")
def group():
    """The metadata that three sandboxes share, and their ids from newest to oldest."""
    shared = {"group": unique()}
    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(Box.create(metadata=shared | extra)) for extra in ({}, AWKWARD, {"n": "3"})]
        yield labelled(shared), [box.id for box in reversed(boxes)]


def ids(rows):
    return [row.sandbox_id for row in rows]


def test_pages_come_newest_first(sdk, group):
    metadata, expected = group
    pages = sdk.Sandbox.list(SandboxQuery(metadata=metadata), limit=2)
    assert ids(pages.next_items()) == expected[:2]
    assert pages.has_next is True
    resumed = sdk.Sandbox.list(SandboxQuery(metadata=metadata), limit=2, next_token=pages.next_token)
    assert ids(pages.next_items()) == ids(resumed.next_items()) == expected[2:]
    assert (pages.has_next, pages.next_token) == (False, None)


def test_a_full_last_page_has_no_successor(sdk, group):
    metadata, expected = group
    pages = sdk.Sandbox.list(SandboxQuery(metadata=metadata), limit=3)
    assert (ids(pages.next_items()), pages.has_next) == (expected, False)


def test_metadata_with_reserved_characters_matches(sdk, group):
    metadata, expected = group
    rows = sdk.Sandbox.list(SandboxQuery(metadata=metadata | AWKWARD)).next_items()
    assert [(row.sandbox_id, row.metadata) for row in rows] == [(expected[1], metadata | AWKWARD)]


def test_every_pair_must_match_exactly(sdk, group):
    metadata, _ = group
    for extra in (AWKWARD | {"n": "3"}, {"n": "33"}, {"group": metadata["group"][:-1]}):
        assert sdk.Sandbox.list(SandboxQuery(metadata=metadata | extra)).next_items() == []


def test_states_filter(sdk, group):
    metadata, expected = group
    running, paused = SandboxState.RUNNING, SandboxState.PAUSED
    for states, found in (([running], expected), ([paused], []), ([running, paused], expected)):
        assert ids(sdk.Sandbox.list(SandboxQuery(metadata=metadata, state=states)).next_items()) == found
