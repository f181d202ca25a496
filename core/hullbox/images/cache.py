"""A folder of finished build results, each named for the recipe that made it."""

import fcntl
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hullbox.host import files

Report = Callable[[str], None]
"""Takes a line that says what a step is doing now."""

Progress = Callable[[str], AbstractContextManager[Report]]
"""Shows a step with that title while its context is open."""

_FORMAT_VERSION = 1


def recipe_key(*parts: str | bytes) -> str:
    digest = hashlib.sha256(str(_FORMAT_VERSION).encode())
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    """One result. Its folder exists only once it is complete, and never changes afterwards."""

    path: Path
    title: str
    build: Callable[[Path, Path, Report], None]
    """Takes the folder to fill, a scratch folder and a reporter."""

    def ensure(self, progress: Progress) -> None:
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
    (cache_dir / "lock").touch(0o600)
    with (cache_dir / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # The holder's steps all have deadlines, which bound this wait.
            with progress("Waiting for another set-up to finish"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        for partial in cache_dir.glob("*.partial"):
            files.remove_tree(partial)
        yield
