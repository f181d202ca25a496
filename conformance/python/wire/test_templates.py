import gzip

from support.target import own_name
from support.wire import api, body, refusal, web

DIGEST = "ab" * 32


def request_build(**fields):
    return api.post("/v3/templates", json={"name": own_name(), "cpuCount": 1, "memoryMB": 256} | fields)


def test_a_name_keeps_its_template_until_that_is_deleted():
    name = own_name()
    first = body(request_build(name=f"{name}:a", tags=["b"]), 202)
    second = body(request_build(name=name), 202)
    assert (first["templateID"], first["aliases"], first["public"]) == (second["templateID"], [name], False)
    assert (sorted(first["tags"]), second["tags"]) == (["a", "b"], ["default"])
    status = body(api.get(f"/templates/{first['templateID']}/builds/{first['buildID']}/status"))
    assert (status["status"], status["logs"], status["logEntries"]) == ("waiting", [], [])
    (row,) = [row for row in body(api.get("/templates")) if row["aliases"] == [name]]
    assert (row["buildCount"], row["cpuCount"], row["memoryMB"]) == (2, 1, 256)
    assert api.delete(f"/templates/{first['templateID']}").status_code == 204
    assert refusal(api.delete(f"/templates/{first['templateID']}")) == 404


def test_an_upload_link_needs_no_key_and_is_for_its_own_file_alone():
    path = f"/templates/{body(request_build(), 202)['templateID']}/files/{(own_name().encode().hex() * 2)[-64:]}"
    link = body(api.get(path), 201)
    assert link["present"] is False
    assert web.put(link["url"].replace(path[-64:], DIGEST), content=b"x").status_code in (400, 401, 403)
    assert web.put(link["url"], content=gzip.compress(bytes(1024))).is_success
    assert body(api.get(path), 201)["present"] is True


def test_impossible_sizes_and_names_are_refused():
    wrong = ({"memoryMB": 127}, {"memoryMB": 513}, {"cpuCount": 0}, {"name": "not a name"}, {"tags": ["a/b"]})
    assert [refusal(request_build(**fields)) for fields in wrong] == [400] * len(wrong)
