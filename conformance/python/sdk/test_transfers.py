import io
import os

import pytest
from e2b import NotEnoughSpaceException

both_encodings = pytest.mark.parametrize("octet_stream", [False, True], ids=["multipart", "octet-stream"])


@both_encodings
def test_several_files_keep_their_paths_and_order(sbx, sh, folder, octet_stream):
    contents = {f"{folder}/z/é 1": "text", f"{folder}/a/same": b"bytes", f"{folder}/b/same": io.StringIO("stream")}
    entries = [{"path": path, "data": data} for path, data in contents.items()]
    written = sbx.files.write_files(entries, use_octet_stream=octet_stream)
    assert [entry.path for entry in written] == list(contents)
    assert sh(f"cd {folder}; cat z/* a/same b/same") == "textbytesstream"


@both_encodings
def test_a_large_file_round_trips(sbx, folder, octet_stream):
    data = os.urandom(4 * 2**20 + 1)
    sbx.files.write(f"{folder}/f", io.BytesIO(data), use_octet_stream=octet_stream)
    assert sbx.files.read(f"{folder}/f", format="bytes") == data


def test_gzip_is_undone_in_both_directions(sbx, sh, folder):
    text = "squeeze\n" * 10_000
    sbx.files.write(f"{folder}/f", text, gzip=True, use_octet_stream=True)
    assert sh(f"wc -c <{folder}/f") == "80000\n"
    assert sbx.files.read(f"{folder}/f", gzip=True) == text


@both_encodings
def test_a_full_disk_says_so_and_recovers(sbx, sh, folder, octet_stream):
    sh(f"sudo mount -t tmpfs -o size=64k tmpfs {folder}")
    with pytest.raises(NotEnoughSpaceException):
        sbx.files.write(f"{folder}/f", bytes(2**20), use_octet_stream=octet_stream)
    sbx.files.write(f"{folder}/f", "fits", use_octet_stream=octet_stream)
    assert sh(f"cat {folder}/f") == "fits"
