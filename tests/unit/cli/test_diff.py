"""`hullbox diff` sends its filters, and lets no file steer the terminal."""

from functools import partial

import httpx
import pytest
from click import testing

from hullbox.cli.main import hullbox

ID = "i" + "a" * 20
PATCH = "+\x1b[2J\r-forged\tline é\n".encode()


@pytest.fixture
def requests(monkeypatch):
    requests = []

    def answer(request):
        requests.append(request)
        if "format" in request.url.params:
            return httpx.Response(200, content=PATCH)
        changes = [
            {"path": "/a\nD /\x1b[2J", "change": "added", "type": "file"},
            {"path": "/b", "change": "removed", "type": "directory"},
        ]
        return httpx.Response(200, json={"changes": changes, "truncated": True})

    monkeypatch.setattr(httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(answer)))
    monkeypatch.setenv("HULLBOX_URL", "http://hullbox.test")
    monkeypatch.setenv("HULLBOX_API_KEY", "e2b_" + "0" * 40)
    return requests


def diff(*arguments):
    return testing.CliRunner().invoke(hullbox, ["diff", ID, *map(str, arguments)], catch_exceptions=False)


def test_the_list_has_one_escaped_line_for_each_change(requests):
    result = diff("app", "/etc", "--since", "before", "-x", "*.pyc")
    assert result.stdout == "A /a\\nD /\\x1b[2J\nD /b/\n"
    assert "There are more changes" in result.stderr
    expected = [("exclude", "*.pyc"), ("path", "/etc"), ("path", "app"), ("since", "before")]
    assert sorted(requests[-1].url.params.multi_items()) == expected


def test_a_patch_is_exact_in_a_pipe_and_escaped_on_a_terminal(requests, monkeypatch):
    assert diff("--patch").stdout_bytes == PATCH
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: True, raising=False)
    assert "+\\x1b[2J\\r-forged" in diff("--patch").stdout
    assert "not for a terminal" in diff("--tar", "-").stderr


def test_an_archive_goes_to_a_file(requests, tmp_path):
    assert diff("--tar", tmp_path / "changes.tar").exit_code == 0
    assert ((tmp_path / "changes.tar").read_bytes(), requests[-1].url.params["format"]) == (PATCH, "tar")
    assert "Give only one" in diff("--tar", tmp_path / "other", "--patch").stderr
