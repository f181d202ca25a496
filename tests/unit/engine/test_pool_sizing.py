"""Checks the rule for a pool's size on arbitrary sequences of creates."""

from hypothesis import given
from hypothesis import strategies as st

from hullbox.engine.pools.sizing import PoolSizer


@given(st.integers(0, 3), st.integers(0, 6), st.lists(st.sampled_from(["hit", "miss", "period"]), max_size=40))
def test_the_target_stays_within_its_bounds_and_returns_to_its_minimum(min_size, max_size, events):
    sizer = PoolSizer(min_size, max_size)
    for event in events:
        before = sizer.target
        if event == "period":
            sizer.end_period()
        else:
            sizer.record_create(hit=event == "hit")
        assert min_size <= sizer.target <= max(min_size, max_size)
        if event == "miss":
            assert sizer.target >= before
        else:
            assert sizer.target <= before
    for _ in range(5):
        sizer.end_period()
    assert (sizer.target, sizer.is_unused) == (min_size, min_size == 0)
