"""Fixtures for the tests that send traffic through a sandbox's listeners."""

import pytest

from tests.harness.loopback_gateway import sandbox_factory


@pytest.fixture
def sandbox_for(runner, tmp_path, monkeypatch):
    return sandbox_factory(tmp_path, monkeypatch)
