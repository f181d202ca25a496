from contextlib import nullcontext

import pytest

from hullbox.config.settings import load_settings
from hullbox.images.catalog import Catalog


@pytest.fixture
def quiet():
    return lambda title: nullcontext(lambda line: None)


@pytest.fixture
def warm_cache(tmp_path):
    """A cache of the test's own, in which Debian's images are built already."""
    catalog = Catalog(load_settings())
    (cache := tmp_path / "cache").mkdir()
    for entry in (
        catalog.kernel.path,
        catalog.runtime.path,
        catalog.images.tools.parent,
        catalog.images.base_disk.parent,
    ):
        (cache / entry.name).symlink_to(entry)
    return cache
