"""Snapshots and forks that do not outlast their case, and a way to see what a copy or a pause has kept."""

import urllib.parse

import httpx

from support.target import LIFETIME_SECONDS, track
from support.wire import Box, api

_ON_DISK, _IN_MEMORY = "~/mark", "/dev/shm/mark"


def _sh(sandbox, script: str) -> str:
    return sandbox.sh(script) if isinstance(sandbox, Box) else sandbox.commands.run(script).stdout


def mark(sandbox, word: str) -> None:
    """Leaves a word on the disk and in memory."""
    _sh(sandbox, f"echo {word} | tee {_ON_DISK} {_IN_MEMORY}")


def marks(sandbox) -> list[str]:
    """The words that are left: the disk's, then memory's."""
    return _sh(sandbox, f'exec 2>/dev/null; echo "$(cat {_ON_DISK}),$(cat {_IN_MEMORY})"').strip().split(",")


class Copies:
    """The runner hears of a source before its snapshot is asked for, in case the answer never comes."""

    def __init__(self) -> None:
        self._snapshots: set[str] = set()
        self._forks: list[str] = []

    def snapshot(self, sbx, **options):
        track(sbx.sandbox_id)
        taken = sbx.create_snapshot(**options)
        self._snapshots.add(taken.snapshot_id)
        return taken

    def post_snapshot(self, box: Box, *, headers=None, **fields) -> httpx.Response:
        track(box.id)
        response = api.post(f"/sandboxes/{box.id}/snapshots", json=fields, headers=headers)
        if response.is_success:
            self._snapshots.add(response.json()["snapshotID"])
        return response

    def fork(self, sbx, **options) -> list:
        results = sbx.fork(**{"timeout": LIFETIME_SECONDS, **options})
        self._add_forks([result.sandbox_id for result in results if not isinstance(result, Exception)])
        assert [result for result in results if isinstance(result, Exception)] == []
        return results

    def post_fork(self, box: Box, *, headers=None, **fields) -> httpx.Response:
        response = api.post(f"/sandboxes/{box.id}/fork", json={"timeout": LIFETIME_SECONDS, **fields}, headers=headers)
        if response.is_success:
            self._add_forks([result["sandbox"]["sandboxID"] for result in response.json() if result.get("sandbox")])
        return response

    def _add_forks(self, ids: list[str]) -> None:
        for sandbox_id in ids:
            track(sandbox_id)
        self._forks += ids

    def remove(self) -> None:
        for sandbox_id in self._forks:
            api.delete(f"/sandboxes/{sandbox_id}")
        for snapshot_id in self._snapshots:
            api.delete(f"/templates/{urllib.parse.quote(snapshot_id, safe='')}")
