import os

from support.target import labelled, own_name, unique
from support.wire import Box, api, body, refusal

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


def test_another_team_cannot_pause_resume_or_copy_a_sandbox(copies):
    def statuses():
        path = f"/sandboxes/{box.id}"
        responses = [
            *(
                api.post(f"{path}/{action}", json={"timeout": 60}, headers=OTHER_TEAM)
                for action in ("pause", "resume", "connect")
            ),
            api.put(f"{path}/paused-retention", json={"pausedRetentionSeconds": 3600}, headers=OTHER_TEAM),
            copies.post_snapshot(box, headers=OTHER_TEAM),
            copies.post_fork(box, headers=OTHER_TEAM),
            api.get(path, headers=OTHER_TEAM),
            api.delete(path, headers=OTHER_TEAM),
        ]
        return [refusal(response) for response in responses]

    with Box.create() as box:
        assert statuses() == [404] * 8
        box.pause()
        before = box.detail()
        assert statuses() == [404] * 8
        assert box.detail() == before
        query = {"metadata": "&".join(map("=".join, labelled().items())), "state": "paused"}
        assert body(api.get("/v2/sandboxes", params=query, headers=OTHER_TEAM)) == []


def test_another_team_cannot_list_use_or_delete_a_snapshot(copies):
    name = f"conformance-{unique()}"
    with Box.create() as source:
        taken = body(copies.post_snapshot(source, name=name), 201)
    for query in ({}, {"sandboxID": source.id}, {"name": name}):
        assert taken not in body(api.get("/snapshots", params=query, headers=OTHER_TEAM))
    for reference in (taken["snapshotID"], name):
        request = {"templateID": reference, "metadata": labelled()}
        # A name under another team's prefix may be refused as invalid or forbidden, before it is looked up.
        assert refusal(api.post("/sandboxes", json=request, headers=OTHER_TEAM)) in (400, 403, 404)
        assert refusal(api.delete(f"/templates/{reference}", headers=OTHER_TEAM)) in (400, 403, 404)
    assert body(api.get("/snapshots", params={"sandboxID": source.id})) == [taken]


def test_another_team_cannot_see_or_change_a_template_or_a_volume():
    name = own_name()
    build = body(api.post("/v3/templates", json={"name": name}), 202)
    volume = body(api.post("/volumes", json={"name": name}), 201)
    template, of_build = f"/templates/{build['templateID']}", f"/builds/{build['buildID']}"
    reads = (template, f"{template}/tags", f"{template}/files/{'0' * 64}", f"{template}{of_build}/status")
    responses = [
        *(api.get(path, headers=OTHER_TEAM) for path in (*reads, f"/volumes/{volume['volumeID']}")),
        *(api.delete(path, headers=OTHER_TEAM) for path in (template, f"/volumes/{volume['volumeID']}")),
        api.post(f"/v2{template}{of_build}", json={"fromImage": "e2bdev/base"}, headers=OTHER_TEAM),
        api.patch(f"/v2{template}", json={"public": True}, headers=OTHER_TEAM),
    ]
    assert {refusal(response) for response in responses} <= {403, 404}
    assert name not in api.get("/templates", headers=OTHER_TEAM).text + api.get("/volumes", headers=OTHER_TEAM).text
    mounting = {"templateID": "base", "metadata": labelled(), "volumeMounts": [{"name": name, "path": "/v"}]}
    assert refusal(api.post("/sandboxes", json=mounting, headers=OTHER_TEAM)) == 400
