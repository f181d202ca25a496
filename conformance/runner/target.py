"""The server under test: how clients are pointed at it, and how what a run made is removed from it."""

import functools
import http.client
import itertools
import json
import os
import secrets
import ssl
import time
import urllib.parse
from collections.abc import Callable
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
        """Ids of this run's sandboxes that may lack the label or have snapshots, one a line."""
        return self.scratch / "ledger"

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
        if self._request("GET", self._list_path, self.api_key)[0] == 401:
            raise SuiteError(f"{self.url} refuses the API key.")

    def sweep(self, *, interrupted: bool) -> None:
        """Removes this run's sandboxes, running or paused, and its snapshots, templates and volumes, and no others."""
        if interrupted:
            # A create or a snapshot that was cut off can still finish, and nothing tells us when it has.
            time.sleep(2 * self.patience)
        tracked = set(self._ledger.read_text().split()) if self._ledger.exists() else set()
        # The other team has something of this run's only if the server failed to refuse it.
        keys = [key for key in (self.api_key, self.other_api_key) if key]
        # Sandboxes go first, because some servers keep a snapshot while a sandbox made from it lives.
        for key in keys:
            self._delete_all("/sandboxes", key, lambda key: tracked | self._labelled(key))
        for key, source in itertools.product(keys, tracked):
            self._delete_all("/templates", key, functools.partial(self._snapshots_of, source))
        for key in keys:
            self._delete_all("/templates", key, lambda key: self._ids("/templates", key, "templateID", self._is_named))
            self._delete_all("/volumes", key, lambda key: self._ids("/volumes", key, "volumeID", self._is_named))

    def _is_named(self, row: Any) -> bool:
        return any(
            name.startswith(f"conformance-{self.run_id}-") for name in row.get("aliases") or [row.get("name", "")]
        )

    def _delete_all(self, collection: str, key: str, find: Callable[[str], set[str]]) -> None:
        """Looks again after each round, because a list gives only one page."""
        deleted: set[str] = set()
        while remaining := find(key) - deleted:
            for name in remaining:
                self._request("DELETE", f"{collection}/{urllib.parse.quote(name, safe='')}", key)
            deleted |= remaining

    @property
    def _list_path(self) -> str:
        return "/v2/sandboxes?" + urllib.parse.urlencode({"metadata": f"{LABEL}={self.run_id}"})

    def _labelled(self, key: str) -> set[str]:
        # The label is checked here too, because a server that ignores the filter lists other people's work.
        return self._ids(
            self._list_path, key, "sandboxID", lambda row: (row.get("metadata") or {}).get(LABEL) == self.run_id
        )

    def _snapshots_of(self, source: str, key: str) -> set[str]:
        def listed(sandbox_id: str) -> set[str]:
            return self._ids("/snapshots?" + urllib.parse.urlencode({"sandboxID": sandbox_id}), key, "snapshotID")

        found = listed(source)
        # A snapshot has no label to check, so see that the filter works: a made-up sandbox must have none.
        return set() if found and listed(f"i{secrets.token_hex(10)}") else found

    def _ids(self, path: str, key: str, field: str, is_ours: Callable[[Any], bool] = bool) -> set[str]:
        status, body = self._request("GET", path, key)
        try:
            rows: list[Any] = json.loads(body) if status == 200 else []
            return {row[field] for row in rows if is_ours(row)}
        except (ValueError, TypeError, KeyError, AttributeError):
            raise SuiteError(f"{self.url}{path} answered with something other than a list with {field}.") from None

    def _request(self, method: str, path: str, key: str) -> tuple[int, bytes]:
        address = urllib.parse.urlsplit(self.url)
        timeout = 30 * self.patience
        if address.scheme == "https":
            trust = ssl.create_default_context(cafile=self.ca_bundle)
            connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=trust)
        else:
            connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
        try:
            connection.request(method, path, headers={"X-API-Key": key})
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise SuiteError(f"Cannot reach {self.url}: {error}") from None
        finally:
            connection.close()
