"""Fixtures for the tests of keys' roles and limits."""

import pytest


@pytest.fixture
def new_key(admin):
    """Takes the fields of a new key of the team `default`, and returns a client that has it, with its `id`."""

    async def create(**fields):
        key = await admin.expect(201, "POST /v1/keys", json=fields)
        client = admin.with_key(key["key"])
        client.id = key["id"]
        return client

    return create
