"""The server under test: how clients are pointed at it, and how a run's sandboxes are removed from it."""

import http.client
import json
import os
import ssl
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.catalog import SuiteError

LABEL = "conformance-run"
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "TERM", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Target:
    url: str
    api_key: str
    other_api_key: str | None
    domain: str
    ca_bundle: Path | None
    patience: float
    run_id: str
    scratch: Path

    @property
    def _ledger(self) -> Path:
        """Ids of sandboxes that could not be labelled, one a line: the CLI cannot set metadata."""
        return self.scratch / "unlabelled"

    def variables(self) -> dict[str, str]:
        """A client's whole environment. It inherits no proxy, no stored login and no other E2B setting."""
        variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        variables |= {
            "HOME": str(self.scratch),
            "TMPDIR": str(self.scratch),
            # With any of these four unset, a client would send some of its requests to E2B's cloud.
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_VOLUME_API_URL": self.url,
            "E2B_DOMAIN": self.domain,
            "E2B_API_KEY": self.api_key,
            "NO_UPDATE_NOTIFIER": "1",
            "DO_NOT_TRACK": "1",
            "OTEL_SDK_DISABLED": "true",
            "PYTHONDONTWRITEBYTECODE": "1",
            "CONFORMANCE_RUN_ID": self.run_id,
            "CONFORMANCE_PATIENCE": str(self.patience),
            "CONFORMANCE_LEDGER": str(self._ledger),
        }
        if self.other_api_key:
            variables["CONFORMANCE_OTHER_API_KEY"] = self.other_api_key
        if self.ca_bundle:
            variables |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(self.ca_bundle))
        return variables

    def check(self) -> None:
        """Fails once, with the reason, where otherwise every case would."""
        if self._request("GET", self._list_path)[0] == 401:
            raise SuiteError(f"{self.url} refuses the API key.")

    def sweep(self, *, interrupted: bool) -> None:
        """Kills this run's sandboxes, and no others."""
        if interrupted:
            # A create that was cut off can still finish, and nothing tells us when it has.
            time.sleep(2 * self.patience)
        killed: set[str] = set()
        remaining = set(self._ledger.read_text().split()) if self._ledger.exists() else set()
        while remaining := (remaining | self._labelled()) - killed:
            for sandbox_id in remaining:
                self._request("DELETE", f"/sandboxes/{urllib.parse.quote(sandbox_id, safe='')}")
            killed |= remaining

    @property
    def _list_path(self) -> str:
        return "/v2/sandboxes?" + urllib.parse.urlencode({"metadata": f"{LABEL}={self.run_id}"})

    def _labelled(self) -> set[str]:
        status, body = self._request("GET", self._list_path)
        try:
            rows: list[Any] = json.loads(body) if status == 200 else []
            # The label is checked here too, because a server that ignores the filter lists other people's work.
            return {row["sandboxID"] for row in rows if (row.get("metadata") or {}).get(LABEL) == self.run_id}
        except (ValueError, TypeError, KeyError, AttributeError):
            raise SuiteError(f"{self.url} answered with something other than a list of sandboxes.") from None

    def _request(self, method: str, path: str) -> tuple[int, bytes]:
        address = urllib.parse.urlsplit(self.url)
        timeout = 30 * self.patience
        if address.scheme == "https":
            trust = ssl.create_default_context(cafile=self.ca_bundle)
            connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=trust)
        else:
            connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
        try:
            connection.request(method, path, headers={"X-API-Key": self.api_key})
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise SuiteError(f"Cannot reach {self.url}: {error}") from None
        finally:
            connection.close()
