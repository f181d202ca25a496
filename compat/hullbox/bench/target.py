"""The server that is timed."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx
from e2b import Sandbox

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

PATIENCE_SECONDS = 600
_SPACING_SECONDS = 1
_POOL_SECONDS = 120


@dataclass
class Target:
    url: str
    key: str
    settings: Settings | None = None
    """If it is a Hullbox on this machine."""
    domain: str | None = None
    """If its sandboxes are reached by their own host names, and not through its URL."""

    def __post_init__(self) -> None:
        self._http = httpx.Client(base_url=self.url, headers={"X-API-Key": self.key}, trust_env=False)
        # The SDK would fill in what is not given from these, or else with E2B's cloud.
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            del os.environ[name]

    @property
    def options(self) -> dict[str, Any]:
        places = (
            {"domain": self.domain} if self.domain else {"domain": urlsplit(self.url).netloc, "sandbox_url": self.url}
        )
        return {"api_url": self.url, "api_key": self.key, "request_timeout": PATIENCE_SECONDS, **places}

    def create(self, template: str = "base", *, from_pool: bool = True) -> Sandbox:
        headers = {} if from_pool else {"Hullbox-Pool": "skip"}
        return Sandbox.create(template, timeout=3 * PATIENCE_SECONDS, headers=headers, **self.options)

    def call(self, method: str, path: str) -> Any:
        reply = self._http.request(method, path, timeout=PATIENCE_SECONDS).raise_for_status()
        return reply.json() if reply.content else None

    def log(self, sandbox: Sandbox) -> list[dict[str, Any]]:
        return list(self.call("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs")["logs"])

    def pools(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/v1/pools")["pools"])

    def await_pool(self) -> None:
        """Another server does not say when its pool is full."""
        if self.settings is None:
            return time.sleep(_SPACING_SECONDS)
        deadline = time.monotonic() + _POOL_SECONDS
        while any(one["ready"] < one["target"] for one in self.pools() if one["template_id"] == "base"):
            if time.monotonic() > deadline:
                raise HostError("The pool of base does not fill. The server may be full, or its log may say why.")
            time.sleep(0.05)
        return None


@contextmanager
def helper(module: str, *arguments: str) -> Iterator[str]:
    """Runs a module of this package, and yields its first line."""
    command = [sys.executable, "-P", "-m", f"hullbox.bench.{module}", *arguments]
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        try:
            if not (line := child.stdout.readline().strip()):
                raise HostError(f"The benchmark's part `{module}` failed.")
            yield line
        finally:
            child.kill()
