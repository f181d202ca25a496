"""Times the way from an empty cache and data directory to a first sandbox's first command.

This takes minutes and downloads Debian's packages, so it runs only when it is asked for by name. It leaves out what an
installed benchmark cannot repeat, which is installing Hullbox and the host's packages.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.server.scratch_server import scratch_server
from hullbox.bench.target import Target
from hullbox.host import files
from hullbox.images import base, cache, debian, memory_scratch
from hullbox.images.catalog import Catalog


def measure_first_sandbox(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Take one sample. The baseline is the largest step alone, which any build from Debian's packages needs."""
    assert target.settings
    with _temporary_directory(target.settings.cache_dir) as directory:
        settings = target.settings.model_copy(update={"cache_dir": directory / "cache"})
        catalog = Catalog(settings)
        started_at = time.monotonic()
        catalog.build(_hide_step)
        built_after = time.monotonic() - started_at
        with scratch_server(settings) as (server, _):
            serving_after = time.monotonic() - started_at
            server.create().commands.run("echo hi")
            answered_after = time.monotonic() - started_at
        baseline = _time_mmdebstrap(catalog.base_repository, directory / "baseline")
    note = f"The images were built after {built_after:.0f} s, and the server was ready after {serving_after:.0f} s"
    if settings.downloads_dir:
        note += ". What downloads_dir held was not downloaded again"
    yield Measurement(
        "first-sandbox",
        "From an empty cache to a first `echo`",
        "s",
        [answered_after],
        "`mmdebstrap` alone, with the same packages already downloaded",
        [baseline],
        note,
    )


def _time_mmdebstrap(repository: Path, scratch: Path) -> float:
    """Build the tree where set-up does, which is in memory if the host can spare that."""
    options = [f"--dpkgopt={option}" for option in base.DPKG_OPTIONS]

    def bootstrap() -> None:
        debian.bootstrap(repository, scratch / "root", "essential", base.PACKAGES, lambda line: None, *options)

    scratch.mkdir()
    started_at = time.monotonic()
    memory_scratch.run(bootstrap, scratch, base.SCRATCH_BYTES)
    return time.monotonic() - started_at


@contextmanager
def _temporary_directory(cache_dir: Path) -> Iterator[Path]:
    """Yield a directory in the operator's cache. If the benchmark is killed, the next build there removes it."""
    directory = cache_dir / "bench.partial"
    with cache.locked(cache_dir, _hide_step):
        try:
            directory.mkdir(mode=0o700)  # The baseline's tree holds set-uid programs.
            yield directory
        finally:
            files.remove_tree(directory)


def _hide_step(title: str) -> AbstractContextManager[cache.Report]:
    return nullcontext(lambda line: None)
