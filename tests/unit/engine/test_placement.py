"""Checks when a cluster's sandbox leaves its worker, and which requests its epoch makes a worker refuse."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.cluster import Placement, RemoteSnapshot
from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.engine.sandboxes import transitions
from hullbox.worker.sandboxes.fencing import FencingTokens
from tests.harness.records import NOW

_NAMES = st.sampled_from([None, "a", "b"])


@given(_NAMES, _NAMES, _NAMES, st.booleans(), st.sampled_from([State.RUNNING, State.PAUSED, State.SUSPENDED]))
def test_a_sandbox_leaves_its_worker_only_when_the_bucket_has_it_as_it_is(
    saved_id, saving_id, stored_id, is_saved, state
):
    place = Placement(7, 3, saved_id, None, is_saved and bool(saved_id), saving_id)
    status = VmStatus(state, stored=stored_id and RemoteSnapshot(stored_id, "", 0))
    after = transitions.placement_after(place, status, NOW)
    is_current = stored_id in {saving_id, saved_id if place.is_snapshot_current else None} - {None}
    if state == State.SUSPENDED and is_current:
        assert replace(after, snapshot_at=None) == Placement(None, 4, stored_id, is_snapshot_current=True)
    else:
        assert after == Placement(7, 3, saved_id)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 5))))
def test_a_worker_refuses_exactly_the_requests_older_than_one_it_has_seen(requests):
    tokens, newest = FencingTokens(), {"a": 0, "b": 0}
    for name, epoch in requests:
        if epoch < newest[name]:
            with pytest.raises(UnavailableError):
                tokens.admit(name, epoch)
        else:
            tokens.admit(name, epoch)
            newest[name] = epoch
