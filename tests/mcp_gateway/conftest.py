"""The gateway fetches repositories and packages, so its server lives in the sealed network."""

from pathlib import Path

import pytest

from tests.harness import conformance
from tests.harness.built_in import on_its_host, sealed_server_with

OPERATORS_CATALOG = Path(__file__).with_name("catalog.toml")


@pytest.fixture(scope="package")
def _sealed(new_data_dir, tmp_path_factory):
    conformance.prepare("python-pinned", "python-latest", "js")  # That needs the package registries.
    scratch = tmp_path_factory.mktemp("world")
    with sealed_server_with("mcp-gateway", new_data_dir, scratch, mcp_catalog_path=OPERATORS_CATALOG) as server:
        yield server


@pytest.fixture
def server(_sealed):
    with on_its_host(_sealed):
        yield _sealed


@pytest.fixture
def world(server):
    return server.world
