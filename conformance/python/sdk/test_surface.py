"""Runs last, and looks at what the other cases did."""

import tomllib

from support import surface
from support.target import ROOT

_AREAS = tomllib.loads((ROOT / "features.toml").read_text())["not-covered"]
NOT_COVERED = {method for methods in _AREAS.values() for method in methods}


def test_every_public_method_has_a_case(sdk):
    unused = surface.public(sdk.is_async) - surface.used(sdk.is_async) - NOT_COVERED
    assert sorted(method for method in unused if not surface.is_excused(method)) == []


def test_no_method_with_a_case_is_listed_as_not_covered(sdk):
    assert surface.used(sdk.is_async) & NOT_COVERED == set()
