"""Defines the pytest marks that several test files share."""

import pytest

in_the_lab_by_hand = pytest.mark.parametrize(
    "where", ["here", pytest.param("also in the lab", marks=[pytest.mark.lab, pytest.mark.manual])]
)
"""For a test that takes `where`, and is too slow on Firecracker for CI."""
