"""The commands take names, and `hullbox ssh --config` prints what OpenSSH understands."""

import shlex
import subprocess

import pytest

from hullbox.domain.errors import HostError
from tests.unit.cli.test_remote_commands import ID, OTHER_ID, cli, event_stream, server  # noqa: F401

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture
def replies(request):
    return request.getfixturevalue("server")


def settings_for(host, entry, tmp_path):
    (tmp_path / "config").write_text(entry)
    lines = subprocess.check_output(["ssh", "-F", tmp_path / "config", "-G", host], text=True).splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_the_entry_names_the_server_and_the_team_but_holds_no_key(tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    entry = cli("ssh", "--config", "--team", "a b", "--key-file", "/keys/100%").stdout
    settings = settings_for("web.hullbox", entry, tmp_path)
    expected = "ssh --stdio --url http://hullbox.test --key-file /keys/100%% --team 'a b' -- %h"
    assert shlex.split(settings["proxycommand"])[1:] == shlex.split(expected)
    assert (settings["user"], settings["userknownhostsfile"]) == ("default-user", "/dev/null")
    assert "e2b_" not in entry
    assert "proxycommand" not in settings_for("example.test", entry, tmp_path)


def test_an_entry_can_be_for_one_sandbox_and_one_user(tmp_path):
    entry = cli("ssh", "--config", "-u", "root", "web").stdout
    assert settings_for("web.hullbox", entry, tmp_path)["user"] == "root"
    assert "proxycommand" not in settings_for("other.hullbox", entry, tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["ssh"],
        ["ssh", "--config", "a\nb"],
        ["ssh", "--config", "web", "true"],
        ["ssh", "--config", "--stdio"],
        *(["forward", "web", pair] for pair in ("0", "80:0", "65536:80", "a:80", "1:2:3", "")),
        ["rename", "web"],
        ["rename", "--clear", "web", "new"],
        ["run", "--reuse"],
    ],
)
def test_bad_arguments_are_a_usage_error_and_send_nothing(replies, arguments):
    cli(*arguments, status=2)
    assert replies.requests == {}


def test_an_empty_key_file_is_not_replaced_by_another_key(replies, tmp_path):
    (tmp_path / "key").touch()
    with pytest.raises(HostError, match="holds no API key"):
        cli("ssh", "--key-file", str(tmp_path / "key"), "web")
    assert replies.requests == {}


def test_a_name_counts_before_the_start_of_an_id(replies):
    replies.replies["GET /v1/sandboxes"] = {"sandboxes": [{"id": ID}], "next": None}
    replies.replies["GET /v1/sandboxes/iaaa"] = {"id": OTHER_ID}
    replies.replies[f"PATCH /v1/sandboxes/{OTHER_ID}"] = {}
    cli("rename", "iaaa", "web")
    assert replies.body_of(f"PATCH /v1/sandboxes/{OTHER_ID}") == {"name": "web"}


def test_run_keeps_a_sandbox_that_it_may_have_reused(replies):
    replies.replies["POST /v1/sandboxes"] = {"id": ID}
    replies.replies[f"POST /v1/sandboxes/{ID}/commands"] = {"id": "c"}
    ending = ("exit", {"code": 0, "signal": None, "timed_out": False})
    replies.replies[f"GET /v1/sandboxes/{ID}/commands/c/events"] = event_stream(ending)
    cli("run", "--name", "web", "--reuse", "true")
    assert replies.body_of("POST /v1/sandboxes").items() >= {"name": "web", "if_exists": "reuse"}.items()
    assert f"DELETE /v1/sandboxes/{ID}" not in replies.requests
