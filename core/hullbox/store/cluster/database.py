"""One replica's way to the cluster's database."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from hullbox.domain.errors import UnavailableError
from hullbox.store.backends.postgres import STATEMENT_SECONDS, Postgres, translated

_CONNECTIONS = 8
NAME_PREFIX = "hullbox replica "


class SharedDatabase(Postgres):
    def __init__(self, url: str) -> None:
        self.replica = secrets.token_hex(8)
        super().__init__(url, NAME_PREFIX + self.replica)
        self.is_enlisted = False
        self.is_fenced = asyncio.Event()
        self._idle: list[asyncpg.Connection] = []
        self._slots = asyncio.Semaphore(_CONNECTIONS)

    async def connect(self) -> asyncpg.Connection:
        """A replica that the others have given up for dead has its sessions ended, and here gets no new one."""
        connection = await super().connect()
        try:
            is_alive = "SELECT NOT is_dead FROM replicas WHERE id = $1"
            if self.is_enlisted and not await connection.fetchval(is_alive, self.replica):
                self.is_fenced.set()
                raise UnavailableError("This replica has lost its lease, and is stopping. Try again.")
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
        await super().close()

    async def rows(self, statement: str, *values: object) -> list[Any]:
        async with self.connection() as connection:
            return list(await connection.fetch(statement, *values))

    async def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in await self.rows(statement, *values)]

    async def value(self, statement: str, *values: object) -> Any:
        return next(iter(await self.column(statement, *values)), None)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        """Each statement commits alone. After any failure the connection is dropped, since its state is unknown."""
        with translated():
            await asyncio.wait_for(self._slots.acquire(), STATEMENT_SECONDS)
            try:
                self._idle = [one for one in self._idle if not one.is_closed()]
                connection = self._idle.pop() if self._idle else await self.connect()
                try:
                    yield connection
                except BaseException:
                    connection.terminate()
                    raise
                self._idle.append(connection)
            finally:
                self._slots.release()
