from support.target import own_name
from support.wire import Box, api, body, refusal


def compose(box, sources, destination, **fields):
    return box.request("POST", "/files/compose", json={"source_paths": sources, "destination": destination} | fields)


def test_the_parts_become_one_file_of_the_user_s_and_are_removed(box, sh, folder):
    digest = sh(f"cd {folder}; head -c 5000000 /dev/urandom >b; echo a >'a ü'; : >c; cat b c 'a ü' | sha256sum")
    sources = [f"{folder}/{name}" for name in ("b", "c", "a ü")]
    path = f"{folder}/new/all"
    assert body(compose(box, sources, path)) == {"path": path, "name": "all", "type": "file"}
    found = sh(f"cd {folder}; sha256sum <new/all; find . -mindepth 1 -printf '%P %u\n'")
    assert found == f"{digest}new user\nnew/all user\n"


def test_relative_paths_start_at_the_named_user_s_home_and_the_destination_is_replaced(box, sh):
    name = own_name()
    sh(f"echo old | sudo tee /root/{name}; echo new | sudo tee /root/{name}.part")
    assert body(compose(box, [f"{name}.part"], f"~/{name}", username="root"))["path"] == f"/root/{name}"
    assert sh(f"sudo sh -c 'cat /root/{name}*; stat -c %U /root/{name}'") == "new\nroot\n"


def test_a_refusal_or_a_full_disk_changes_nothing(box, sh, folder):
    sh(f"sudo mount -t tmpfs -o size=64k tmpfs {folder}; cd {folder}; head -c 40000 /dev/zero >part; echo old >all")
    part, whole = f"{folder}/part", f"{folder}/all"
    look = f"cd {folder}; ls -A; sha256sum *"
    before = sh(look)
    bad = [
        box.request("POST", "/files/compose", content=b"{"),
        compose(box, [], whole),
        compose(box, [part], ""),
        compose(box, [part], f"{folder}/new/"),
        compose(box, [part, whole], whole),
        compose(box, [part, folder], whole),
    ]
    assert [refusal(response) for response in bad] == [400] * len(bad)
    assert refusal(compose(box, [part], whole, username="nobody-has-this-name")) == 401
    request = {"source_paths": [part], "destination": whole}
    assert refusal(box.request("POST", "/files/compose", json=request, headers={"X-Access-Token": "wrong"})) == 401
    assert refusal(compose(box, [part, f"{folder}/missing"], whole)) == 404
    assert refusal(compose(box, [part], whole)) == 507
    assert sh(look) == before


def test_parts_on_the_disk_and_in_a_volume_are_joined_in_the_volume():
    name = own_name()
    body(api.post("/volumes", json={"name": name}), 201)
    with Box.create(volumeMounts=[{"name": name, "path": "/data"}]) as box:
        box.sh("echo disk >one; echo volume >/data/two")
        assert body(compose(box, ["one", "/data/two"], "/data/all"))["path"] == "/data/all"
        assert box.sh("cat /data/all; ls -A /data; test ! -e one") == "disk\nvolume\nall\n"
