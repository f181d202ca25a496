"""Describes the server that is measured, and makes the calls that several parts of the benchmark need."""

import os
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx
from e2b import Sandbox

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError

TIMEOUT_SECONDS = 600
"""Any one operation may take this long, which is enough even under emulation."""
_REMOTE_POOL_WAIT_SECONDS = 1
_POOL_TIMEOUT_SECONDS = 120


@dataclass
class Target:
    """Calls the server that is measured. Creating one removes the E2B_* variables from this process's environment."""

    url: str
    key: str
    settings: Settings | None = None
    """The server's settings, if it is a Hullbox on this machine. Some measurements need such a server."""
    domain: str | None = None
    """If this is set, sandboxes are reached by their own host names under it, instead of through the URL."""

    def __post_init__(self) -> None:
        self._http = httpx.Client(base_url=self.url, headers={"X-API-Key": self.key}, trust_env=False)
        # The SDK would take any option that we do not pass from these variables.
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            del os.environ[name]

    @property
    def sdk_options(self) -> dict[str, Any]:
        """Return the keyword arguments that point an SDK call at this server, and never at E2B's cloud."""
        options = {"api_url": self.url, "api_key": self.key, "request_timeout": TIMEOUT_SECONDS}
        if self.domain:
            return options | {"domain": self.domain}
        return options | {"domain": urlsplit(self.url).netloc, "sandbox_url": self.url}

    def create(
        self, template: str = "base", *, from_pool: bool = True, metadata: dict[str, str] | None = None
    ) -> Sandbox:
        """Create a sandbox. Without `from_pool`, Hullbox starts a VM for it instead of using a warm one."""
        headers = {} if from_pool else {"Hullbox-Pool": "skip"}
        return Sandbox.create(
            template, timeout=3 * TIMEOUT_SECONDS, metadata=metadata, headers=headers, **self.sdk_options
        )

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Call a route for which the SDK has no method."""
        reply = self._http.request(method, path, json=body, timeout=TIMEOUT_SECONDS).raise_for_status()
        return reply.json() if reply.content else None

    def log_of(self, sandbox: Sandbox) -> list[dict[str, Any]]:
        return list(self.call("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs")["logs"])

    def pools(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/v1/pools")["pools"])

    def wait_for_full_pool(self) -> None:
        """Wait until `base` has all of its warm VMs. Another server does not say so, and gets a fixed time."""
        if self.settings is None:
            time.sleep(_REMOTE_POOL_WAIT_SECONDS)
            return
        deadline = time.monotonic() + _POOL_TIMEOUT_SECONDS
        while any(pool["ready"] < pool["target"] for pool in self.pools() if pool["template_id"] == "base"):
            if time.monotonic() > deadline:
                raise HostError("The pool of base does not fill. The server may be full, or its log may say why.")
            time.sleep(0.05)
