import e2b
import pytest

from support.target import own_name


@pytest.fixture
def volume(sdk):
    made = sdk.call(sdk.Volume.create, own_name())
    yield made
    sdk.call(sdk.Volume.destroy, made.volume_id)


def test_a_volume_is_listed_connected_to_and_destroyed(sdk, volume):
    assert (volume.volume_id, volume.name) in [(one.volume_id, one.name) for one in sdk.call(sdk.Volume.list)]
    assert sdk.call(sdk.Volume.connect, volume.volume_id).name == volume.name
    for name in (volume.name, "not a name"):
        with pytest.raises(e2b.VolumeException):
            sdk.call(sdk.Volume.create, name)
    assert [sdk.call(sdk.Volume.destroy, volume.volume_id) for _ in range(2)] == [True, False]
    with pytest.raises(e2b.NotFoundException):
        sdk.call(sdk.Volume.get_info, volume.volume_id)


def test_files_and_directories(sdk, volume):
    made = sdk.call(volume.make_dir, "/a/b", force=True, uid=5, gid=6, mode=0o750)
    assert (made.name, made.path, made.type, made.uid, made.gid, made.mode) == ("b", "/a/b", "directory", 5, 6, 0o750)
    data = bytes(range(256)) * 10_000
    assert sdk.call(volume.write_file, "/a/b/ü #1?.bin", data).size == len(data)
    assert sdk.call(volume.read_file, "/a/b/ü #1?.bin", format="bytes") == data
    sdk.call(volume.write_file, "/a/text", "old")
    for refused in (lambda: volume.write_file("/a/text", "new"), lambda: volume.make_dir("/a/b")):
        with pytest.raises(e2b.VolumeException):
            sdk.call(refused)
    sdk.call(volume.write_file, "/a/text", "é", force=True)
    assert sdk.call(volume.read_file, "/a/text") == "é"
    assert sdk.call(volume.update_metadata, "/a/text", mode=0o600).mode == 0o600
    assert sorted(entry.path for entry in sdk.call(volume.list, "/", depth=2)) == ["/a", "/a/b", "/a/text"]
    sdk.call(volume.remove, "/a")
    assert sdk.call(volume.exists, "/a/text") is False
    for missing in (volume.remove, volume.read_file, volume.list):
        with pytest.raises(e2b.NotFoundException):
            sdk.call(missing, "/a")


def test_sandboxes_and_the_content_api_share_live_data(sdk, volume):
    with sdk.create(volume_mounts={"/mnt/data": volume}) as one, sdk.create(volume_mounts={"/v": volume.name}) as two:
        assert one.get_info().volume_mounts == [{"name": volume.name, "path": "/mnt/data"}]
        sdk.call(volume.write_file, "/note", "api\n", uid=1000, gid=1000)
        assert one.commands.run("cat /mnt/data/note; echo one >>/mnt/data/note").stdout == "api\n"
        assert two.commands.run("cat /v/note; echo two >>/v/note").stdout == "api\none\n"
        assert one.files.read("/mnt/data/note") == "api\none\ntwo\n"
    assert sdk.call(volume.read_file, "/note") == "api\none\ntwo\n"
