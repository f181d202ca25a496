from e2b import FileType


def test_links_have_a_type_of_their_own(sbx, sh, folder):
    sh(f"cd {folder}; mkdir d; touch f; ln -s d to-d; ln -s f to-f; ln -s nowhere to-nowhere")
    assert [(entry.name, entry.type, entry.symlink_target_type) for entry in sbx.files.list(folder)] == [
        ("d", FileType.DIR, None),
        ("f", FileType.FILE, None),
        ("to-d", FileType.SYMLINK, FileType.DIR),
        ("to-f", FileType.SYMLINK, FileType.FILE),
    ]
    # A dangling link has no type on the wire, so the SDK leaves it out of a listing.
    dangling = sbx.files.get_info(f"{folder}/to-nowhere")
    assert (dangling.type, dangling.symlink_target_type) == (FileType.SYMLINK, None)
