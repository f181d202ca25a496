import pytest

from support.target import API_KEY
from support.wire import STREAM, Box, bash, frame, refusal, web


@pytest.fixture(scope="module")
def neighbour():
    with Box.create() as box:
        yield box


def test_rest_needs_the_api_key_and_nothing_else_will_do(box):
    for headers in ({}, {"X-API-Key": "nonsense"}, {"X-API-Key": box.token}, {"X-Access-Token": box.token}):
        assert refusal(web.get(f"/sandboxes/{box.id}", headers=headers)) == 401


@pytest.mark.parametrize("kind", ["none", "altered", "neighbour's", "API key"])
def test_envd_needs_this_sandboxs_token(box, sh, folder, neighbour, kind):
    headers = (
        box.routing(49983)
        | {
            "none": {},
            "altered": {"X-Access-Token": box.token[:-1] + ("1" if box.token.endswith("0") else "0")},
            "neighbour's": {"X-Access-Token": neighbour.token},
            "API key": {"X-Access-Token": API_KEY, "X-API-Key": API_KEY},
        }[kind]
    )
    start = frame({"process": bash(f"touch {folder}/ran")})
    responses = [
        web.post("/process.Process/Start", content=start, headers=headers | STREAM),
        web.post("/filesystem.Filesystem/MakeDir", json={"path": f"{folder}/made"}, headers=headers),
        web.post("/files", params={"path": f"{folder}/sent"}, files={"file": b"x"}, headers=headers),
        web.get("/files", params={"path": "/etc/passwd"}, headers=headers),
        web.get("/envs", headers=headers),
    ]
    assert [response.status_code for response in responses] == [401] * 5
    assert sh(f"ls {folder}") == ""
