"""The tools drive carries all the code that runs in a guest."""

from pathlib import Path

from hullbox import guest
from hullbox.images import tools


def test_the_drive_holds_every_module_of_the_guest_and_the_interpreter():
    root = Path(guest.__file__).parents[1]
    modules = [path for package in ("guest", "interpreter") for path in (root / package).rglob("*.py")]
    assert {f"agent/hullbox/{path.relative_to(root)}" for path in modules} <= tools._contents().keys()
