import gzip
import hashlib
import os

import pytest

from support.wire import body, refusal

OCTETS = {"Content-Type": "application/octet-stream"}


@pytest.fixture
def download(box, sh, folder):
    """Fetches a file that holds the ten digits."""
    sh(f"printf 0123456789 >{folder}/digits.txt; touch -d @1700000000 {folder}/digits.txt")
    return lambda headers: box.request("GET", "/files", params={"path": f"{folder}/digits.txt"}, headers=headers)


def test_a_download_has_its_length_and_name(download):
    response = download({})
    assert (response.status_code, response.text, response.headers["Content-Length"]) == (200, "0123456789", "10")
    assert "Content-Encoding" not in response.headers
    disposition = response.headers["Content-Disposition"]
    assert (disposition.partition(";")[0], "digits.txt" in disposition) == ("inline", True)


def test_ranges_are_served_uncompressed(download):
    for wanted, text, span in (("2-4", "234", "2-4"), ("7-", "789", "7-9"), ("-2", "89", "8-9"), ("8-99", "89", "8-9")):
        response = download({"Range": f"bytes={wanted}", "Accept-Encoding": "gzip"})
        assert (response.status_code, response.text) == (206, text)
        assert (response.headers["Content-Range"], response.headers.get("Content-Encoding")) == (
            f"bytes {span}/10",
            None,
        )
    beyond = download({"Range": "bytes=10-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, "bytes */10")


def test_conditions_follow_the_modification_time(download):
    modified, earlier = "Tue, 14 Nov 2023 22:13:20 GMT", "Tue, 14 Nov 2023 22:13:19 GMT"
    assert download({}).headers["Last-Modified"] == modified
    found = [
        download({"If-Modified-Since": modified}),
        download({"If-Modified-Since": earlier}),
        download({"If-Range": modified, "Range": "bytes=0-0"}),
        download({"If-Range": earlier, "Range": "bytes=0-0"}),
    ]
    expected = [(304, ""), (200, "0123456789"), (206, "0"), (200, "0123456789")]
    assert [(response.status_code, response.text) for response in found] == expected


def test_a_download_is_compressed_when_the_client_accepts_it(box, sh, folder):
    sh(f"yes | head -n 50000 >{folder}/f")
    response = box.request("GET", "/files", params={"path": f"{folder}/f"}, headers={"Accept-Encoding": "gzip"})
    assert (response.headers["Content-Encoding"], response.content) == ("gzip", b"y\n" * 50000)
    assert response.num_bytes_downloaded < 10000


def test_a_file_that_reports_no_size_is_read_to_its_end(box, sh):
    response = box.request("GET", "/files", params={"path": "/proc/version"}, headers={"Accept-Encoding": "gzip"})
    assert response.text == sh("cat /proc/version")


def test_a_compressed_upload_is_stored_plain(box, sh, folder):
    path, headers = f"{folder}/f", OCTETS | {"Content-Encoding": "gzip"}
    response = box.request(
        "POST", "/files", params={"path": path}, content=gzip.compress(bytes(2**20)), headers=headers
    )
    assert body(response) == [{"name": "f", "type": "file", "path": path}]
    assert sh(f"wc -c <{path}; tr -d '\\0' <{path}") == f"{2**20}\n"


def test_a_large_chunked_upload_arrives_intact(box, sh, folder):
    blocks = [os.urandom(2**20) for _ in range(16)]
    body(box.request("POST", "/files", params={"path": f"{folder}/f"}, content=iter(blocks), headers=OCTETS))
    assert sh(f"md5sum <{folder}/f; rm {folder}/f").split()[0] == hashlib.md5(b"".join(blocks)).hexdigest()


def test_only_parts_named_file_count_and_the_query_beats_their_name(box, sh, folder):
    parts = [("note", (f"{folder}/ignored", b"no")), ("file", (f"{folder}/overruled", b"yes"))]
    written = body(box.request("POST", "/files", params={"path": f"{folder}/chosen"}, files=parts))
    assert [entry["path"] for entry in written] == [f"{folder}/chosen"]
    assert sh(f"cd {folder}; ls; cat chosen") == "chosen\nyes"


def test_one_path_twice_is_refused(box, folder):
    assert refusal(box.request("POST", "/files", files=[("file", (f"{folder}/f", b"x"))] * 2)) == 400


def test_a_full_disk_is_507(box, sh, folder):
    sh(f"sudo mount -t tmpfs -o size=64k tmpfs {folder}")
    response = box.request("POST", "/files", params={"path": f"{folder}/f"}, content=bytes(2**20), headers=OCTETS)
    assert refusal(response) == 507
