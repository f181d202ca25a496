import re
from operator import itemgetter
from urllib.parse import quote

from support.copies import mark, marks
from support.target import UNKNOWN_SANDBOX, labelled, unique
from support.wire import Box, api, body, refusal

BY_ID = itemgetter("snapshotID")


def listed(box):
    return body(api.get("/snapshots", params={"sandboxID": box.id}))


def test_a_name_leads_to_its_newest_snapshot_whose_sandboxes_diverge_and_need_no_source(copies):
    name = f"conformance-{unique()}"
    with Box.create() as source:
        end = source.detail()["endAt"]
        taken = body(copies.post_snapshot(source, name=name), 201)
        [full_name] = taken["names"]
        assert re.fullmatch(f"[a-z0-9_-]+/{name}", full_name)
        assert taken["snapshotID"] == f"{full_name}:default"

        mark(source, "taken")
        pid = source.sh("sleep infinity >/dev/null 2>&1 & echo -n $!")
        assert body(copies.post_snapshot(source, name=name), 201) == taken
        found = source.detail()
        assert (found["state"], found["endAt"]) == ("running", end)
        source.sh(f"kill {pid}")
    assert listed(source) == [taken]

    with Box.create(templateID=taken["snapshotID"]) as one, Box.create(templateID=name) as other:
        mark(one, "changed")
        assert marks(other) == ["taken", "taken"]
        for box in (one, other):
            assert box.sh(f"kill {pid} && echo $E2B_SANDBOX_ID") == f"{box.id}\n"
        assert len({source.token, one.token, other.token}) == 3


def test_snapshots_of_a_running_sandbox_come_in_pages_and_go_by_raw_or_encoded_id(copies):
    with Box.create() as source:
        names = [f"conformance-{unique()}:v1.0", f"conformance-{unique()}"]
        taken = [body(copies.post_snapshot(source, name=name), 201) for name in names]
        unnamed = body(copies.post_snapshot(source), 201)
        assert refusal(copies.post_snapshot(source, name="not a name!")) == 400
        source.pause()
        assert refusal(copies.post_snapshot(source)) == 404
    assert refusal(copies.post_snapshot(source)) == 404
    assert taken[0]["snapshotID"].endswith(f"/{names[0]}")
    assert re.fullmatch("[a-z0-9]+:default", unnamed["snapshotID"])
    assert unnamed["names"] == []

    query = {"sandboxID": source.id, "limit": 2}
    first = api.get("/snapshots", params=query)
    second = api.get("/snapshots", params=query | {"nextToken": first.headers["X-Next-Token"]})
    assert (len(body(first)), "X-Next-Token" in second.headers) == (2, False)
    assert sorted(body(first) + body(second), key=BY_ID) == sorted([*taken, unnamed], key=BY_ID)
    assert body(api.get("/snapshots", params={"name": names[1]})) == [taken[1]]
    assert body(api.get("/snapshots", params={"sandboxID": UNKNOWN_SANDBOX})) == []
    assert [refusal(api.get("/snapshots", params=bad)) for bad in ({"limit": 0}, {"nextToken": "!"})] == [400] * 2

    for snapshot, safe in zip(taken, ("/:", ""), strict=True):
        path = f"/templates/{quote(snapshot['snapshotID'], safe=safe)}"
        assert api.delete(path).status_code == 204
        assert refusal(api.delete(path)) == 404
        request = {"templateID": snapshot["snapshotID"], "metadata": labelled()}
        assert refusal(api.post("/sandboxes", json=request)) == 404
    assert listed(source) == [unnamed]
