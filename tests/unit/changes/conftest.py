"""Fixtures for comparing real ext4 images without a VM."""

import itertools

import pytest

from tests.harness.disk_images import make_image, write_tree


@pytest.fixture
def image(tmp_path):
    """Return a function that makes an image of a tree."""
    numbers = itertools.count()

    def make(tree, *options, **size):
        return make_image(write_tree(tmp_path / f"tree{next(numbers)}", tree), *options, **size)

    return make
