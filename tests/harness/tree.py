"""Copies the checkout, for the tests that install Hullbox from a clone."""

import shutil
import subprocess

from tests.harness.example import ROOT


def copy_of_checkout(target):
    """A git repository with the files that a clone would have, uncommitted changes included."""
    git = ["git", "-c", "safe.directory=*", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    listing = [*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message=Copy"]):
        subprocess.run([*git, *command], cwd=target, check=True)
    return target
