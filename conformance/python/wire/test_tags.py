import uuid

from support.target import own_name
from support.wire import Box, api, body, refusal


def test_a_tag_s_history_is_counted_searched_and_paged(copies):
    name = own_name()
    with Box.create() as box:
        for tag in ("v1", "v2"):
            body(copies.post_snapshot(box, name=f"{name}:{tag}"), 201)
    path = f"/templates/{body(api.get(f'/templates/aliases/{name}:v1'))['templateID']}/tags"
    moves = [api.post("/templates/tags", json={"target": f"{name}:{tag}", "tags": ["live"]}) for tag in ("v1", "v2")]
    first, second = [body(move, 201)["buildID"] for move in moves]

    assert body(api.get(f"{path}/count")) == {"total": 3}
    assert body(api.get(f"{path}/exists", params={"tag": "LIVE"})) == {"exists": True, "normalizedTag": "live"}
    assert body(api.get(f"{path}/exists", params={"tag": "v3"}))["exists"] is False

    newest = body(api.get(f"{path}/live/assignments", params={"limit": 1}))
    rest = body(api.get(f"{path}/live/assignments", params={"cursor": newest["nextCursor"]}))
    assert [row["buildId"] for row in newest["data"] + rest["data"]] == [second, first]
    assert rest["nextCursor"] is None

    groups = body(api.get(f"{path}/groups", params={"assignmentLimit": 1, "tagsLimit": 1}))
    assert groups["tags"] == [{"tag": "live", "assignments": newest["data"], "hasMore": True}]
    others = body(api.get(f"{path}/groups", params={"tagsCursor": groups["nextCursor"]}))
    assert [group["tag"] for group in others["tags"]] == ["v2", "v1"]
    found = body(api.get(f"{path}/groups", params={"search": "2", "sort": "name_asc"}))
    assert [group["tag"] for group in found["tags"]] == ["v2"]

    assert [refusal(api.get(f"{path}/{route}")) for route in ("exists", "groups?sort=size")] == [400] * 2
    assert refusal(api.get(f"/templates/{uuid.uuid4().hex[:20]}/tags/count")) == 404
