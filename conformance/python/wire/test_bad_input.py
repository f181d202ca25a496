import gzip
import struct

import pytest

from support.target import wait_for
from support.wire import STREAM, api, bash, frame, raw_request, refusal, rpc_refusal, stream_refusal

START = frame({"process": bash("true")})
JSON = {"Content-Type": "application/json"}
OCTETS = {"Content-Type": "application/octet-stream"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'

BROKEN_FRAMES = {
    "half a header": START[:3],
    "half a message": START[:-5],
    "not JSON": frame(b"{nope"),
    "not UTF-8": frame(b'{"tag": "\xff"}'),
    "the wrong type": frame({"process": {"cmd": 5}}),
}
BROKEN_UPLOADS = {
    "no boundary": ({"Content-Type": "multipart/form-data"}, PART + b"x\r\n--edge--\r\n"),
    "no parts": (MULTIPART, b"just some text"),
    "no closing boundary": (MULTIPART, PART + b"cut off"),
    "a broken part header": (MULTIPART, b"--edge\r\nnot a header\r\n\r\nx\r\n--edge--\r\n"),
    "another content type": ({"Content-Type": "text/plain"}, b"x"),
    "not gzip": (OCTETS | {"Content-Encoding": "gzip"}, b"this is not compressed"),
    "half a gzip stream": (OCTETS | {"Content-Encoding": "gzip"}, gzip.compress(bytes(range(256)))[:100]),
}


@pytest.fixture(autouse=True)
def _carries_on(box, sh):
    yield
    assert sh("echo fine") == "fine\n"


def start(box, content):
    return box.request("POST", "/process.Process/Start", content=content, headers=STREAM)


@pytest.mark.parametrize("name", BROKEN_FRAMES)
def test_a_broken_frame_is_an_invalid_argument(box, name):
    assert stream_refusal(start(box, BROKEN_FRAMES[name])) == "invalid_argument"


def test_a_frame_that_claims_four_gigabytes_is_refused(box):
    # It is both too large and cut short, and a server may notice either first.
    code = stream_refusal(start(box, struct.pack(">BI", 0, 2**32 - 1) + b"{}"))
    assert code in ("resource_exhausted", "invalid_argument")


def test_a_broken_unary_message_is_an_invalid_argument(box):
    for content in (b"{nope", b"[]", b'{"path": 5}'):
        response = box.request("POST", "/filesystem.Filesystem/Stat", content=content, headers=JSON)
        assert rpc_refusal(response) == (400, "invalid_argument")


def test_unknown_fields_are_ignored(box):
    assert box.call("/filesystem.Filesystem/Stat", {"path": "/", "addedLater": {"a": 1}}).status_code == 200


def test_an_unknown_method_or_codec_is_refused(box):
    # Connect's own answer is 404. SDKs read that as "no such file or process", so a server may prefer another.
    assert box.call("/process.Process/Levitate", {}).status_code in (400, 404, 501)
    response = box.request("POST", "/process.Process/List", content=b"{}", headers={"Content-Type": "text/plain"})
    assert response.status_code == 415


@pytest.mark.parametrize("name", BROKEN_UPLOADS)
def test_a_broken_upload_is_400(box, folder, name):
    headers, content = BROKEN_UPLOADS[name]
    assert (
        refusal(box.request("POST", "/files", params={"path": f"{folder}/f"}, content=content, headers=headers)) == 400
    )


@pytest.mark.parametrize(("headers", "opening"), [(OCTETS, b""), (MULTIPART, PART)], ids=["octet-stream", "multipart"])
def test_a_dropped_upload_leaves_no_file_open(box, sh, folder, headers, opening):
    def holders():
        return sh(f"sudo sh -c 'ls -l /proc/[0-9]*/fd 2>/dev/null' | grep -c {folder}/ || true")

    headers = box.headers | headers | {"Content-Length": str(2**26)}
    with raw_request("POST", f"/files?path={folder}/f", headers) as connection:
        connection.sendall(opening + bytes(2**20))
        wait_for(lambda: sh(f"ls -A {folder}"), "the upload to begin")
    wait_for(lambda: holders() == "0\n", "the file to be closed")


def test_rest_errors_are_always_json():
    for content in (b"", b"{nope", b"[]", b'{"templateID": 5}'):
        assert refusal(api.post("/sandboxes", content=content, headers=JSON)) == 400
    assert refusal(api.get("/no/such/route")) in (400, 404)
    assert refusal(api.put("/sandboxes")) in (400, 404, 405)
