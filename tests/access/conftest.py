"""Fixtures that reach a sandbox with OpenSSH's programs, as a user does after `hullbox ssh --config`."""

import pytest

from tests.harness.access import SshClient


@pytest.fixture
def client(server, tmp_path):
    return SshClient(server, tmp_path)
