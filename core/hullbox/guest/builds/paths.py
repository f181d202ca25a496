"""Inspects and removes paths for the build steps, without following a link at the end of a path."""

import os
import shutil


def is_directory(path: str) -> bool:
    """Tell whether a path is a directory itself, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    """Remove a file, a link or a whole directory, if there is one at that path."""
    if is_directory(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
