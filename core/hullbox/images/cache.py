"""Keeps finished build results in a directory, each under a name that holds the hash of its recipe."""

import fcntl
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hullbox.host import files

Report = Callable[[str], None]
"""A function of this type takes a line that says what a step is doing now."""

Progress = Callable[[str], AbstractContextManager[Report]]
"""A function of this type takes a step's title, and shows the step while the context that it returns is open."""

_FORMAT_VERSION = 1


def recipe_key(*parts: str | bytes) -> str:
    """Return a short hash of everything that decides a result."""
    digest = hashlib.sha256(str(_FORMAT_VERSION).encode())
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    """Describes one result and how to build it. Its directory exists only once it is complete, and never changes."""

    path: Path
    title: str
    build: Callable[[Path, Path, Report], None]
    """This function takes the directory to fill, a scratch directory and a `Report`."""

    def ensure(self, progress: Progress) -> None:
        """Build the result unless it exists. The caller must hold the cache's lock."""
        if self.path.exists():
            return
        partial = self.path.with_name(self.path.name + ".partial")
        with progress(self.title) as report:
            try:
                (partial / "out").mkdir(parents=True)
                (partial / "scratch").mkdir()
                partial.chmod(0o700)  # Trees under construction hold set-uid programs.
                self.build(partial / "out", partial / "scratch", report)
                files.publish(partial / "out", self.path)
            finally:
                files.remove_tree(partial)


@contextmanager
def locked(cache_dir: Path, progress: Progress) -> Iterator[None]:
    """Let one set-up at a time write the cache, and clear away what a killed one left."""
    cache_dir.mkdir(parents=True, exist_ok=True)
    lock_path = cache_dir / "lock"
    lock_path.touch(0o600)
    with lock_path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # The holder's steps all have deadlines, which bound this wait.
            with progress("Waiting for another set-up to finish"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        for partial in cache_dir.glob("*.partial"):
            files.remove_tree(partial)
        yield
