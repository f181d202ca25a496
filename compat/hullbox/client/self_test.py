"""Tries the main operations of a sandbox on a running server, for `hullbox doctor --self-test`."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from hullbox.client.api import ApiClient
from hullbox.client.commands import SandboxCommand
from hullbox.domain.errors import HostError

_LIFETIME_SECONDS = 600
"""If the self-test is killed, its sandboxes end after this time."""
_AUDIT_WAIT_SECONDS = 30
_UNROUTED_ADDRESS = "203.0.113.1"
"""This address is reserved for documentation, so no host has it."""
_MEMORY_FILE = "/dev/shm/self-test"


@dataclass(frozen=True)
class StepResult:
    """Says how long one step took, and why it failed if it did."""

    name: str
    seconds: float
    error: HostError | None


class SelfTest:
    """Creates a sandbox, uses it, suspends, wakes and forks it, and deletes what it has made."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._word = secrets.token_hex(8)
        self._sandbox_ids: list[str] = []

    def run(self) -> Iterator[StepResult]:
        """Yield each step's result. After a failure, only the delete is still run."""
        steps = {
            "create": self._create,
            "command": self._run_first_command,
            "denied connection": self._try_connection,
            "suspend": lambda: self._change("suspend"),
            "wake": self._wake,
            "fork": self._fork,
        }
        try:
            for name, step in steps.items():
                result = _timed(name, step)
                yield result
                if result.error:
                    break
            if self._sandbox_ids:
                yield _timed("delete", self._delete)
        finally:
            with suppress(HostError):  # Something is left only after Ctrl+C, or if the delete has failed.
                self._delete()

    def _create(self) -> None:
        body = {"timeout_seconds": _LIFETIME_SECONDS, "network": {"default": "deny"}, "private_ports": True}
        self._sandbox_ids.append(self._client.call("POST", "/v1/sandboxes", body)["id"])

    def _run_first_command(self) -> None:
        if self._output_of(self._sandbox_ids[0], f"echo {self._word} | tee {_MEMORY_FILE}") != self._word:
            raise HostError("The command did not print what it should have.")

    def _try_connection(self) -> None:
        """Look for the refusal in the audit log, since a broken network would make the connection fail too."""
        sandbox_id = self._sandbox_ids[0]
        self._output_of(sandbox_id, f"curl --silent --max-time 20 http://{_UNROUTED_ADDRESS}/")
        deadline = time.monotonic() + _AUDIT_WAIT_SECONDS
        while not self._client.get("/v1/audit", sandbox_id=sandbox_id, action="deny")["records"]:
            if time.monotonic() > deadline:
                raise HostError("The gateway recorded no refusal of a connection that the sandbox's policy denies.")
            time.sleep(0.1)

    def _wake(self) -> None:
        self._change("wake")
        self._require_memory(self._sandbox_ids[0])

    def _fork(self) -> None:
        path = f"/v1/sandboxes/{self._sandbox_ids[0]}/fork"
        (copy,) = self._client.call("POST", path, {"timeout_seconds": _LIFETIME_SECONDS})["sandboxes"]
        self._sandbox_ids.append(copy["id"])
        self._require_memory(copy["id"])

    def _delete(self) -> None:
        while self._sandbox_ids:
            self._client.call("DELETE", f"/v1/sandboxes/{self._sandbox_ids.pop()}")

    def _change(self, action: str) -> None:
        self._client.call("POST", f"/v1/sandboxes/{self._sandbox_ids[0]}/{action}", {})

    def _require_memory(self, sandbox_id: str) -> None:
        if self._output_of(sandbox_id, f"cat {_MEMORY_FILE}") != self._word:
            raise HostError("The sandbox has lost what was in its memory.")

    def _output_of(self, sandbox_id: str, command: str) -> str:
        output = bytearray()
        SandboxCommand(self._client, sandbox_id, command=command).follow(lambda _, data: output.extend(data))
        return output.decode(errors="replace").strip()


def _timed(name: str, step: Callable[[], None]) -> StepResult:
    started_at = time.monotonic()
    try:
        step()
    except HostError as error:
        return StepResult(name, time.monotonic() - started_at, error)
    return StepResult(name, time.monotonic() - started_at, None)
