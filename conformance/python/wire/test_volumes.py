from support.target import labelled, own_name
from support.wire import api, body, refusal, web


def new_volume():
    return body(api.post("/volumes", json={"name": own_name()}), 201)


def test_content_needs_that_volume_s_own_token():
    one, other = new_volume(), new_volume()
    path = f"/volumecontent/{one['volumeID']}/dir?path=/"
    assert body(web.get(path, headers={"Authorization": f"Bearer {one['token']}"})) == []
    assert refusal(web.get(path, headers={"Authorization": f"Bearer {other['token']}"})) in (401, 403)
    assert refusal(web.get(path)) == 401


def test_a_mount_needs_a_known_volume_and_a_clean_path_of_its_own():
    name = new_volume()["name"]
    for mounts in ([(name, "data")], [(name, "/a/../b")], [(name, "/a/")], [(name, "/a")] * 2, [(own_name(), "/a")]):
        fields = {"volumeMounts": [{"name": volume, "path": path} for volume, path in mounts]}
        assert refusal(api.post("/sandboxes", json={"templateID": "base", "metadata": labelled()} | fields)) == 400
