import pytest


@pytest.mark.parametrize("octet_stream", [False, True], ids=["multipart", "octet-stream"])
def test_metadata_follows_the_file(sbx, folder, octet_stream):
    stored = {"author": "Ada L.", "rev": "2"}
    sent = {"Author": "Ada L.", "rev": "2"}
    assert sbx.files.write(f"{folder}/f", "x", metadata=sent, use_octet_stream=octet_stream).metadata == stored
    assert sbx.files.get_info(f"{folder}/f").metadata == stored
    assert sbx.files.rename(f"{folder}/f", f"{folder}/g").metadata == stored
    assert [entry.metadata for entry in sbx.files.list(folder)] == [stored]


def test_every_file_of_a_batch_gets_it(sbx, folder):
    entries = [{"path": f"{folder}/{name}", "data": name} for name in "ab"]
    assert [entry.metadata for entry in sbx.files.write_files(entries, metadata={"k": "v"})] == [{"k": "v"}] * 2
    assert [entry.metadata for entry in sbx.files.list(folder)] == [{"k": "v"}] * 2


def test_a_plain_file_has_none(sbx, folder):
    assert sbx.files.write(f"{folder}/f", "x").metadata is None
    assert sbx.files.get_info(f"{folder}/f").metadata is None
