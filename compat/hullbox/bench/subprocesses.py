"""Runs one of the benchmark's modules as a child process, which dies with the benchmark."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hullbox.domain.errors import HostError


@contextmanager
def run_module(module: str, *arguments: str) -> Iterator[str]:
    """Start a module of this package, yield the first line that it prints, and kill it at the end."""
    command = [sys.executable, "-P", "-m", f"hullbox.bench.{module}", *arguments]
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        try:
            line = child.stdout.readline().strip()
            if not line:
                raise HostError(f"The benchmark's part `{module}` failed.")
            yield line
        finally:
            child.kill()
