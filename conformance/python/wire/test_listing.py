from support.target import labelled, unique
from support.wire import Box, api, body, refusal


def query(metadata):
    return {"metadata": "&".join(map("=".join, labelled(metadata).items()))}


def ids(response):
    return [row["sandboxID"] for row in body(response)]


def test_both_generations_list_a_sandbox_until_it_is_killed():
    group = {"group": unique()}
    with Box.create(metadata=group) as box:
        for path in ("/sandboxes", "/v2/sandboxes"):
            [row] = body(api.get(path, params=query(group)))
            assert (row["sandboxID"], row["state"], row["metadata"]) == (box.id, "running", labelled(group))
            assert "envdAccessToken" not in row
        assert row.keys() >= {"pausedRetentionSeconds", "expiresAt"}
    assert ids(api.get("/sandboxes", params=query(group))) == ids(api.get("/v2/sandboxes", params=query(group))) == []


def test_a_page_token_survives_changes_to_the_list():
    group = {"group": unique()}
    with Box.create(metadata=group) as older, Box.create(metadata=group) as newer:
        first = api.get("/v2/sandboxes", params=query(group) | {"limit": 1})
        assert (ids(first), first.headers["X-Total-Running"]) == ([newer.id], "2")
        newer.kill()
        second = api.get("/v2/sandboxes", params=query(group) | {"nextToken": first.headers["X-Next-Token"]})
        assert ids(second) == [older.id]
        assert "X-Next-Token" not in second.headers


def test_bad_parameters_are_refused():
    bad = [{"limit": 0}, {"limit": "many"}, {"state": "asleep"}, {"nextToken": "!"}]
    assert [refusal(api.get("/v2/sandboxes", params=query({}) | each)) for each in bad] == [400] * 4
