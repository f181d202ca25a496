"""The desktop's browsers load pages, so its server lives in the sealed network."""

import pytest

from tests.harness import conformance
from tests.harness.built_in import on_its_host, sealed_server_with


@pytest.fixture(scope="package")
def _sealed(new_data_dir, tmp_path_factory):
    conformance.prepare("python-latest", "js")  # That needs the package registries.
    with sealed_server_with("desktop", new_data_dir, tmp_path_factory.mktemp("world")) as server:
        yield server


@pytest.fixture
def server(_sealed):
    with on_its_host(_sealed):
        yield _sealed
