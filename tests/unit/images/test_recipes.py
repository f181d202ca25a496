"""Every built-in template has a disk, and E2B's images stand for the right ones."""

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES, template_for_image
from hullbox.domain.templates.image import ImageReference
from hullbox.images.catalog import Catalog
from hullbox.images.recipes.table import RECIPES


def test_every_built_in_template_has_a_disk_of_its_own():
    catalog = Catalog(load_settings())
    assert set(BUILT_IN_TEMPLATES) == {"base", *RECIPES}
    for name in BUILT_IN_TEMPLATES:
        assert catalog.disk(name).parent.name.rpartition("-")[0] == name


@pytest.mark.parametrize(
    ("image", "in_dockerfile", "name"),
    [
        ("e2bdev/base:v1", False, "base"),
        ("docker.io/e2bdev/code-interpreter", True, "code-interpreter-v1"),
        ("e2bdev/code-interpreter", False, None),
        ("e2bdev/desktop:latest", True, "desktop"),
        ("e2bdev/desktop", False, "desktop"),
        ("registry.example.com/e2bdev/base", True, None),
        ("python", True, None),
    ],
)
def test_an_image_stands_for_a_built_in_template(image, in_dockerfile, name):
    template = template_for_image(ImageReference.parse(image), in_dockerfile=in_dockerfile)
    assert (template and template.name) == name


def test_only_built_in_templates_can_be_preloaded():
    assert load_settings(preload_templates=list(BUILT_IN_TEMPLATES)).preload_templates == tuple(BUILT_IN_TEMPLATES)
    with pytest.raises(HostError, match=r"preload_templates.*'mine' is not a built-in template. Those are base, "):
        load_settings(preload_templates="mine")
