"""Tests a replica's two connection pools against a real PostgreSQL that restarts, falls silent or is kept busy."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from sqlalchemy import text

from hullbox.domain.errors import InvalidError, UnavailableError
from hullbox.store.backends import postgres as postgres_backend
from hullbox.store.cluster import database as cluster_database
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.replicas import ReplicaStore
from tests.harness.postgres import PostgresProxy

SQL_POOL_SIZE = 8
ORM_POOL_SIZE = 16
# A wait that takes this long is one of the 30 s that the test has not shortened.
TOO_LONG_SECONDS = 20


@pytest.fixture(scope="module")
def database_url(postgres):
    """Give the URL of one database for all these tests, none of which depends on what it holds."""
    url = postgres.new_database()

    async def migrate():
        async with open_database(url) as database:
            await database.migrate()

    asyncio.run(migrate())
    return url


@asynccontextmanager
async def open_database(url):
    database = SharedDatabase(url)
    try:
        yield database
    finally:
        await database.close()


async def sql_session_id(database):
    return await database.fetch_value("SELECT pg_backend_pid()")


async def orm_session_id(database):
    async with database.reading() as session:
        return await session.scalar(text("SELECT pg_backend_pid()"))


async def fill_sql_pool(database, undo):
    """Borrow every connection of the pool for plain SQL until `undo` closes."""
    return [await undo.enter_async_context(database.connection()) for _ in range(SQL_POOL_SIZE)]


async def assert_no_connection_has_leaked(database):
    async with asyncio.timeout(TOO_LONG_SECONDS), AsyncExitStack() as undo:
        for connection in await fill_sql_pool(database, undo):
            assert await connection.fetchval("SELECT 1") == 1


def test_a_statement_reuses_its_connection_and_takes_one_round_trip(database_url):
    async def scenario():
        async with PostgresProxy(database_url) as proxy, open_database(proxy.url) as database:
            first_session = await sql_session_id(database)
            proxy.round_trips = 0
            assert [await sql_session_id(database) for _ in range(5)] == [first_session] * 5
            assert proxy.round_trips == 5

    asyncio.run(scenario())


def test_a_read_takes_a_ping_and_one_round_trip_and_a_later_write_is_still_one_transaction(database_url):
    def transaction_id(connection):
        return connection.scalar(text("SELECT txid_current()"))

    async def scenario():
        async with PostgresProxy(database_url) as proxy, open_database(proxy.url) as database:
            for _ in range(2):  # These prepare the statement and the ping.
                await database.read(transaction_id)
            first, second = await database.write(lambda connection: [transaction_id(connection) for _ in range(2)])
            assert first == second
            proxy.round_trips = 0
            assert await database.read(transaction_id) > first
            assert proxy.round_trips == 2

    asyncio.run(scenario())


def test_an_outage_fails_every_statement_and_no_connection_from_before_it_is_reused(database_url, postgres):
    async def scenario():
        async with open_database(database_url) as busy, open_database(database_url) as idle:
            for database in (busy, idle):
                await asyncio.gather(sql_session_id(database), sql_session_id(database), orm_session_id(database))
            async with busy.connection():
                interrupted = asyncio.create_task(busy.fetch_rows("SELECT pg_sleep(600)"))
                await asyncio.to_thread(postgres.crash)
            try:
                # There are more attempts than connections, so a failure that kept its place in the pool would show.
                attempts = [sql_session_id(busy) for _ in range(SQL_POOL_SIZE + 1)]
                attempts += [orm_session_id(busy) for _ in range(ORM_POOL_SIZE + 1)]
                async with asyncio.timeout(TOO_LONG_SECONDS):
                    errors = await asyncio.gather(interrupted, *attempts, return_exceptions=True)
                assert {type(error) for error in errors} == {UnavailableError}
            finally:
                postgres.start()
            # The very first statement works, also for the replica that has not noticed the outage.
            for database in (busy, idle):
                assert all(await asyncio.gather(sql_session_id(database), orm_session_id(database)))
            await assert_no_connection_has_leaked(busy)

    asyncio.run(scenario())


@pytest.mark.parametrize("session_id", [sql_session_id, orm_session_id])
def test_a_silent_database_fails_a_statement_in_bounded_time(database_url, monkeypatch, session_id):
    async def scenario():
        async with PostgresProxy(database_url) as proxy, open_database(proxy.url) as database:
            with monkeypatch.context() as patch:
                patch.setattr(postgres_backend, "STATEMENT_SECONDS", 1)
                old_session = await session_id(database)
                patch.setattr(postgres_backend, "CONNECT_SECONDS", 0.1)
                proxy.is_silent = True
                # The first attempt has an open connection, and the second has to connect.
                for _ in range(2):
                    async with asyncio.timeout(TOO_LONG_SECONDS):
                        with pytest.raises(UnavailableError, match="not answering"):
                            await session_id(database)
            proxy.is_silent = False
            assert await session_id(database) != old_session

    asyncio.run(scenario())


def test_cancelling_a_statement_and_closing_do_not_wait_for_a_silent_database(database_url):
    async def scenario():
        async with PostgresProxy(database_url) as proxy, open_database(proxy.url) as database:
            await asyncio.gather(sql_session_id(database), sql_session_id(database))
            proxy.is_silent = True
            async with asyncio.timeout(TOO_LONG_SECONDS):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(sql_session_id(database), 0.05)
                await database.close()

    asyncio.run(scenario())


def test_the_wait_for_a_free_connection_is_bounded(database_url, monkeypatch):
    async def scenario():
        async with open_database(database_url) as database:
            async with AsyncExitStack() as undo:
                await fill_sql_pool(database, undo)
                with monkeypatch.context() as patch:
                    patch.setattr(cluster_database, "POOL_WAIT_SECONDS", 0.1)
                    async with asyncio.timeout(TOO_LONG_SECONDS):
                        with pytest.raises(UnavailableError, match="not answering"):
                            await sql_session_id(database)
                waiting = asyncio.create_task(sql_session_id(database))
                assert await orm_session_id(database)
                assert not waiting.done()
            assert await waiting
            await assert_no_connection_has_leaked(database)

    asyncio.run(scenario())


def test_the_wait_for_a_free_connection_of_the_orm_is_bounded(database_url, monkeypatch):
    monkeypatch.setattr(postgres_backend, "POOL_WAIT_SECONDS", 0.1)

    async def scenario():
        async with open_database(database_url) as database, AsyncExitStack() as undo:
            for _ in range(ORM_POOL_SIZE):
                session = await undo.enter_async_context(database.reading())
                await session.connection()
            async with asyncio.timeout(TOO_LONG_SECONDS):
                with pytest.raises(UnavailableError, match="not answering"):
                    await orm_session_id(database)

    asyncio.run(scenario())


def test_a_block_that_fails_keeps_its_error_and_leaves_no_transaction_open(database_url):
    async def fail_in_a_transaction(database):
        async with database.connection() as connection:
            await connection.execute("BEGIN")
            await connection.execute("INSERT INTO cluster VALUES ('uncommitted')")
            await connection.fetchval("SELECT $1::text", "\0")

    async def fail_after_losing_the_connection(database):
        async with database.connection() as connection:
            is_lost = asyncio.Event()
            connection.add_termination_listener(lambda _: is_lost.set())
            await database.fetch_rows("SELECT pg_terminate_backend($1)", connection.get_server_pid())
            await is_lost.wait()
            raise KeyError("the block's own error")

    async def scenario():
        async with open_database(database_url) as database:
            with pytest.raises(InvalidError, match="NUL"):
                await fail_in_a_transaction(database)
            assert await database.fetch_rows("SELECT FROM cluster") == []
            with pytest.raises(KeyError, match="own error"):
                await fail_after_losing_the_connection(database)
            await assert_no_connection_has_leaked(database)

    asyncio.run(scenario())


def test_a_replica_hears_notifications_and_renews_its_lease_while_its_pool_is_full(database_url):
    async def scenario():
        async with open_database(database_url) as listener, open_database(database_url) as sender:
            store = ReplicaStore(listener)
            await store.register()
            notifications = asyncio.Queue()
            async with asyncio.timeout(TOO_LONG_SECONDS), AsyncExitStack() as undo:
                await fill_sql_pool(listener, undo)
                heartbeat = await undo.enter_async_context(store.listening(notifications.put_nowait))
                await ReplicaStore(sender).notify(["first", "second"])
                assert [await notifications.get(), await notifications.get()] == ["first", "second"]
                await heartbeat(1, [])
            assert not listener.is_fenced.is_set()

    asyncio.run(scenario())
