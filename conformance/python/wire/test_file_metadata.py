from support.wire import body


def test_metadata_is_kept_in_extended_attributes(box, sh, folder):
    path = f"{folder}/f"
    sent = box.request("POST", "/files", params={"path": path}, files={"file": b"x"}, headers={"X-Metadata-Key": "v"})
    assert body(sent) == [{"name": "f", "type": "file", "path": path, "metadata": {"key": "v"}}]
    script = (
        f"import os; print(os.getxattr('{path}', 'user.e2b.key'));"
        f"os.setxattr('{path}', 'user.e2b.inner', b'w'); os.setxattr('{path}', 'user.unrelated', b'x')"
    )
    assert sh(f'python3 -c "{script}"') == "b'v'\n"
    entry = body(box.call("/filesystem.Filesystem/Stat", {"path": path}))["entry"]
    assert entry["metadata"] == {"key": "v", "inner": "w"}
