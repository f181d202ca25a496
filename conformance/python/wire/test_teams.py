import os

from support.target import labelled
from support.wire import api, body, refusal

OTHER_TEAM = {"X-API-Key": os.environ["CONFORMANCE_OTHER_API_KEY"]}


def test_another_team_cannot_see_or_change_a_sandbox(box):
    path = f"/sandboxes/{box.id}"
    before = body(api.get(path))
    posts = (f"{path}/timeout", f"{path}/refreshes", f"{path}/connect", f"/v2{path}/connect")
    responses = [
        *(api.get(each, headers=OTHER_TEAM) for each in (path, f"{path}/metrics", f"{path}/logs")),
        *(api.post(each, json={"timeout": 3500, "duration": 3500}, headers=OTHER_TEAM) for each in posts),
        api.delete(path, headers=OTHER_TEAM),
    ]
    assert [refusal(response) for response in responses] == [404] * 8
    assert body(api.get(path)) == before


def test_another_team_does_not_list_it(box):
    query = {"metadata": "&".join(map("=".join, labelled().items()))}
    assert box.id in [row["sandboxID"] for row in body(api.get("/v2/sandboxes", params=query))]
    assert body(api.get("/v2/sandboxes", params=query, headers=OTHER_TEAM)) == []
