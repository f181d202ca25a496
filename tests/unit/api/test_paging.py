"""Lists come in pages, which hold every item once."""


async def create_sandboxes(client, clock, count):
    """Return the ids, newest first. Every other sandbox has the metadata `a b` set to `c&d`."""
    ids = []
    for number in range(count):
        metadata = {"a b": "c&d"} if number % 2 == 0 else {}
        ids.insert(0, (await client.expect(201, "POST /v1/sandboxes", json={"metadata": metadata}))["id"])
        await clock.advance(1)
    return ids


async def native_pages(client, query):
    pages = []
    while True:
        page = await client.expect(200, "GET /v1/sandboxes", params=query)
        pages.append([sandbox["id"] for sandbox in page["sandboxes"]])
        if page["next"] is None:
            return pages
        query = query | {"after": page["next"]}


async def e2b_pages(client, query, route="GET /v2/sandboxes", field="sandboxID"):
    pages = []
    while True:
        reply = await client.request(route, params=query)
        pages.append([item[field] for item in reply.json()])
        if "X-Next-Token" not in reply.headers:
            return pages
        query = query | {"nextToken": reply.headers["X-Next-Token"]}


async def test_pages_hold_every_sandbox_once_and_the_last_page_says_so(admin, clock):
    ids = await create_sandboxes(admin, clock, 4)
    for pages in (native_pages, e2b_pages):
        assert await pages(admin, {"limit": 2}) == [ids[:2], ids[2:]]
        assert await pages(admin, {"limit": 3}) == [ids[:3], ids[3:]]
        assert await pages(admin, {"limit": ""}) == [ids]
    assert await e2b_pages(admin, {"order": "asc"}) == [ids[::-1]]


async def test_a_filter_holds_on_every_page(admin, clock):
    ids = await create_sandboxes(admin, clock, 3)
    assert await native_pages(admin, {"limit": 1, "metadata.a b": "c&d"}) == [[ids[0]], [ids[2]]]
    assert await native_pages(admin, {"metadata.a b": ""}) == [[]]
    assert await e2b_pages(admin, {"limit": 1, "metadata": "a%2520b=c%2526d"}) == [[ids[0]], [ids[2]]]

    await admin.expect(200, f"POST /v1/sandboxes/{ids[1]}/pause")
    for pages in (native_pages, e2b_pages):
        assert await pages(admin, {"state": "paused"}) == [[ids[1]]]
        assert await pages(admin, {"state": "running", "limit": 1}) == [[ids[0]], [ids[2]]]


async def test_a_list_goes_on_after_an_item_that_has_been_deleted(admin, clock):
    ids = await create_sandboxes(admin, clock, 2)
    first_page = await admin.expect(200, "GET /v1/sandboxes?limit=1")
    await admin.expect(204, f"DELETE /v1/sandboxes/{ids[0]}")
    assert await native_pages(admin, {"after": first_page["next"]}) == [[ids[1]]]


async def test_secrets_come_in_pages_newest_first(admin, clock):
    for name in ("a", "b", "c"):
        await admin.expect(201, "POST /secrets", json={"name": name, "value": "a secret value"})
        await clock.advance(1)
    assert await e2b_pages(admin, {"limit": 2}, "GET /secrets", "name") == [["c", "b"], ["a"]]
