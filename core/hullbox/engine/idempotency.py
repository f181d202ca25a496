"""Carries out a request at most once for each idempotency key, and gives its reply again to every repeat.

A create does not come here. Its key is stored with its sandbox, so even a crash cannot leave its outcome unknown.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from hullbox.domain.errors import HullboxError, KeyReusedError, UnknownOutcomeError
from hullbox.domain.idempotency import KEY_RETENTION, RequestKey, SavedReply
from hullbox.engine.dependencies import EngineDependencies
from hullbox.store.idempotency import KeyedRequestStore

Work = Callable[[], Awaitable[SavedReply]]


class KeyedRequests:
    """Runs the requests that have an idempotency key. A repeat waits for the first request, on any replica."""

    def __init__(self, dependencies: EngineDependencies) -> None:
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        self._store = KeyedRequestStore(dependencies.database)

    async def run_once(self, key: RequestKey, digest: str, work: Work) -> SavedReply:
        """Return the reply that the key has, or else do the work. A request that is refused leaves its key free.

        The work runs to its end even if the caller hangs up, since that caller is the one who will repeat it.
        """
        return await self._tasks.finish(self._run_once(key, digest, work))

    async def purge(self) -> None:
        await self._store.remove_before(datetime.now(UTC) - KEY_RETENTION)

    async def _run_once(self, key: RequestKey, digest: str, work: Work) -> SavedReply:
        async with self._coordinator.lock(f"request {key.team_id} {key.operation} {key.key}"):
            earlier = await self._store.begin(key, digest)
            if earlier is None:
                return await self._run(key, work)
        if earlier.digest != digest:
            raise KeyReusedError("This Idempotency-Key was used for a different request. Use a new key.")
        if earlier.reply is None:
            raise UnknownOutcomeError(
                "The first request with this Idempotency-Key was interrupted, and may have taken effect. "
                "Check that, and use a new key to send it again."
            )
        return earlier.reply

    async def _run(self, key: RequestKey, work: Work) -> SavedReply:
        try:
            reply = await work()
        except HullboxError:
            await self._store.remove(key)
            raise
        await self._store.save_reply(key, reply)
        return reply
