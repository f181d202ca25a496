"""The commands that call a server send the right requests. The server here is a table of replies, with no socket."""

import base64
import io
import json
import signal
import tarfile
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from click.testing import CliRunner

from hullbox.cli.main import hullbox
from hullbox.domain.errors import HostError

ID = "i" + "a" * 20
OTHER_ID = "i" + "a" * 19 + "b"


class FakeServer:
    """Answers from `replies`, which maps "METHOD /path" to a JSON value or a response, and records each request."""

    def __init__(self):
        self.replies = {}
        self.requests = {}

    def handle(self, request):
        route = f"{request.method} {request.url.path}"
        self.requests[route] = request
        reply = self.replies.get(route, httpx.Response(404, json={"message": f"{route} was not found"}))
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    def body_of(self, route):
        return json.loads(self.requests[route].content)


@pytest.fixture
def server(monkeypatch):
    server = FakeServer()
    monkeypatch.setattr(httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(server.handle)))
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setenv("HULLBOX_URL", "http://hullbox.test")
    monkeypatch.setenv("HULLBOX_API_KEY", "e2b_" + "0" * 40)
    return server


def cli(*arguments, status=0, **options):
    result = CliRunner().invoke(hullbox, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def event_stream(*events):
    return httpx.Response(200, text="".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events))


@pytest.mark.parametrize(
    ("arguments", "route", "body"),
    [
        (f"suspend --no-memory {ID}", f"POST /v1/sandboxes/{ID}/suspend", {"memory": False}),
        (f"wake {ID}", f"POST /v1/sandboxes/{ID}/wake", {"memory": True}),
        (f"wake --no-memory --vcpus 4 {ID}", f"POST /v1/sandboxes/{ID}/wake", {"memory": False, "vcpus": 4}),
        (f"fork -n 2 --lifetime 2m {ID}", f"POST /v1/sandboxes/{ID}/fork", {"count": 2, "timeout_seconds": 120}),
        (
            f"fork --checkpoint good {ID}",
            f"POST /v1/sandboxes/{ID}/fork",
            {"count": 1, "timeout_seconds": None, "checkpoint": "good"},
        ),
        (f"snapshot {ID} saved", f"POST /v1/sandboxes/{ID}/snapshots", {"name": "saved", "memory": True}),
        (
            "teams set a --vcpus 4 --volumes none",
            "PATCH /v1/teams/a",
            {"quota": {"vcpus": 4, "volumes": None}},
        ),
        (
            "keys create ci --expires 2030-01-31",
            "POST /v1/keys",
            {"name": "ci", "expires_at": "2030-01-31T00:00:00+00:00"},
        ),
        ("keys create --admin", "POST /v1/keys", {"name": "", "admin": True, "expires_at": None}),
        (
            "keys create --role viewer --template a --template b",
            "POST /v1/keys",
            {"name": "", "role": "viewer", "templates": ["a", "b"], "expires_at": None},
        ),
        ("keys set k --all-templates --all-sandboxes", "PATCH /v1/keys/k", {"templates": None, "own_sandboxes": False}),
        ("teams set a --private-ports", "PATCH /v1/teams/a", {"quota": {}, "private_ports": True}),
        (
            "services add db localhost:5432 --protocol tcp --grant a --grant b",
            "POST /v1/services",
            {"name": "db", "address": "127.0.0.1", "port": 5432, "protocol": "tcp", "teams": ["a", "b"]},
        ),
        ("services set db 10.0.0.5:1", "PATCH /v1/services/db", {"address": "10.0.0.5", "port": 1, "protocol": None}),
        ("keys expire k never", "PATCH /v1/keys/k", {"expires_at": None}),
        ("templates pool base default", "PUT /v1/pools/base", {"min_size": None}),
        ("prune logs -y", "POST /v1/storage/prune", {"unused_seconds": 86400, "dry_run": False, "kinds": ["logs"]}),
    ],
)
def test_flags_become_the_request(server, arguments, route, body):
    server.replies[route] = {"sandboxes": [], "errors": [], "items": []}
    cli(*arguments.split(), "--json")
    assert server.body_of(route) == body


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("run --timeout 5s", "need a command"),
        ("run --lifetime 5", "is not a duration"),
        ("ps -m label", "does not have the form NAME=VALUE"),
        ("services add llm 11434", "is not ADDRESS:PORT"),
        ("services set llm", "Give ADDRESS:PORT"),
        ("cp a b", "must be SANDBOX:PATH"),
        ("keys create --expires 2030-13-01", "a date such as"),
        ("keys create --expires 9999999999w", "a date such as"),
        ("teams set a --vcpus many", "a whole number"),
        ("credentials add a --rate-limit often", "is not a rate"),
        ("migrate data --from http://source.test --path /..", "is not an absolute path below the root"),
    ],
)
def test_a_bad_argument_is_refused_before_any_request(server, arguments, reason):
    assert reason in cli(*arguments.split(), status=2).stderr
    assert server.requests == {}


def test_run_exits_as_its_command_does_and_deletes_the_sandbox(server):
    server.replies = {
        "POST /v1/sandboxes": {"id": ID},
        f"POST /v1/sandboxes/{ID}/commands": {"id": "c"},
        f"GET /v1/sandboxes/{ID}/commands/c/events": event_stream(
            ("stdout", {"data": base64.b64encode(b"hi").decode()}), ("exit", {"code": 3, "timed_out": False})
        ),
        f"DELETE /v1/sandboxes/{ID}": {},
    }
    flags = ["--json", "--lifetime", "1m", "--timeout", "5s", "-e", "A=b", "-v", "data=/mnt", "--allow", "example.com"]
    result = cli("run", *flags, "echo", "a b", status=3)
    assert json.loads(result.stdout) == {"code": 3, "timed_out": False, "stdout": "hi", "stderr": ""}
    assert server.body_of("POST /v1/sandboxes") == {
        "template": "base",
        "timeout_seconds": 60,
        "env": {"A": "b"},
        "metadata": {},
        "volumes": {"/mnt": "data"},
        "network": {"default": "deny", "allow": ["example.com"]},
    }
    assert server.body_of(f"POST /v1/sandboxes/{ID}/commands") == {
        "command": "echo 'a b'",
        "timeout_seconds": 5,
        "user": None,
        "cwd": None,
        "stdin": False,
    }
    assert f"DELETE /v1/sandboxes/{ID}" in server.requests


def test_one_sandbox_that_is_refused_does_not_stop_the_rest(server):
    server.replies[f"DELETE /v1/sandboxes/{OTHER_ID}"] = {}
    result = cli("rm", ID, OTHER_ID, status=1)
    assert result.stdout == f"{OTHER_ID} deleted\n"
    assert "was not found" in result.stderr


def test_a_prefix_must_name_one_sandbox(server):
    server.replies["GET /v1/sandboxes"] = {"sandboxes": [{"id": ID}, {"id": OTHER_ID}], "next": None}
    with pytest.raises(HostError, match="iaaa is the start of 2 sandboxes' ids"):
        cli("rm", "iaaa")


def test_a_guest_cannot_steer_the_terminal_through_the_audit_log(server):
    record = {"id": 1, "at": "now", "sandbox_id": ID, "action": "deny", "kind": "dns", "host": "a\x1b[2J", "count": 1}
    server.replies["GET /v1/audit"] = {"records": [record | {"path": "/a b"}]}
    assert cli("audit").stdout == f'now {ID} deny dns "a\\u001b[2J" path="/a b"\n'


def test_a_suggestion_marks_what_was_denied_and_stays_usable_by_scripts(server, monkeypatch):
    policy = {"default": "deny", "allow": ["a.test", "b.test:22"]}
    server.replies["GET /v1/audit/suggestion"] = policy | {"denied": ["b.test:22"]}
    piped = cli("audit", "--suggest", ID)
    assert (piped.stdout, piped.stderr) == ("a.test\nb.test:22\n", "denied: b.test:22\n")
    assert json.loads(cli("audit", "--suggest", ID, "--json").stdout) == policy
    monkeypatch.setattr("hullbox.cli.remote.audit.sys", SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True)))
    assert cli("audit", "--suggest", ID).output == "a.test\nb.test:22  # denied\n"


def test_a_credential_is_read_from_standard_input_however_it_was_saved(server):
    server.replies["POST /v1/credentials"] = {"id": "c", "name": "token", "hosts": ["example.com"]}
    cli("credentials", "add", "token", "--rate-limit", "5/10s", input="secret\r\n".encode("utf-16"))
    body = server.body_of("POST /v1/credentials")
    assert body["value"] == "secret"
    assert body["rate_limit"] == {"requests": 5, "seconds": 10}


@pytest.mark.parametrize(("source", "names"), [("app", ["app", "app/a"]), ("app/.", ["a"])])
def test_cp_sends_a_directory_or_its_content(server, tmp_path, source, names):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/a").write_text("a")
    server.replies[f"GET /v1/sandboxes/{ID}/entries"] = {"type": "directory", "path": "/srv"}
    server.replies[f"PUT /v1/sandboxes/{ID}/archive"] = {}
    cli("cp", f"{tmp_path}/{source}", f"{ID}:/srv")
    request = server.requests[f"PUT /v1/sandboxes/{ID}/archive"]
    assert request.url.params["path"] == "/srv"
    with tarfile.open(fileobj=io.BytesIO(request.content)) as archive:
        assert archive.getnames() == names


def test_cp_sends_one_file_by_the_route_that_replaces_it_in_one_step(server, tmp_path):
    (tmp_path / "a").write_text("text")
    (tmp_path / "a").chmod(0o750)
    server.replies[f"GET /v1/sandboxes/{ID}/entries"] = {"type": "directory", "path": "/srv"}
    server.replies[f"PUT /v1/sandboxes/{ID}/files"] = {}
    cli("cp", tmp_path / "a", f"{ID}:/srv")
    request = server.requests[f"PUT /v1/sandboxes/{ID}/files"]
    assert (request.url.params["path"], request.url.params["mode"], request.content) == ("/srv/a", "488", b"text")


@pytest.mark.parametrize(("options", "mode"), [((), 0o755), (("-u", "root"), 0o4777)])
def test_cp_keeps_the_set_uid_bit_and_others_right_to_write_only_for_root(server, tmp_path, options, mode):
    (tmp_path / "a").write_text("text")
    (tmp_path / "a").chmod(0o4777)
    server.replies[f"GET /v1/sandboxes/{ID}/entries"] = {"type": "directory", "path": "/srv"}
    server.replies[f"PUT /v1/sandboxes/{ID}/files"] = {}
    cli("cp", *options, tmp_path / "a", f"{ID}:/srv")
    assert server.requests[f"PUT /v1/sandboxes/{ID}/files"].url.params["mode"] == str(mode)


@pytest.mark.parametrize("name", ["a", "caf\udce9"], ids=["earlier release", "name that is not UTF-8"])
def test_cp_sends_one_file_as_an_archive_if_nothing_else_can_carry_it(server, tmp_path, name):
    (tmp_path / name).write_text("text")
    refusal = {"message": "mode: not a query parameter here. There are: path, user."}
    server.replies[f"GET /v1/sandboxes/{ID}/entries"] = {"type": "directory", "path": "/srv"}
    server.replies[f"PUT /v1/sandboxes/{ID}/files"] = httpx.Response(400, json=refusal)
    server.replies[f"PUT /v1/sandboxes/{ID}/archive"] = {}
    cli("cp", tmp_path / name, f"{ID}:/srv")
    with tarfile.open(fileobj=io.BytesIO(server.requests[f"PUT /v1/sandboxes/{ID}/archive"].content)) as archive:
        assert archive.extractfile(name).read() == b"text"


def test_ports_lists_ports_and_prints_a_link(server):
    port = {"port": 80, "addresses": ["0.0.0.0", "::"], "process": "a\x1b[2J", "url": "http://a.test"}
    server.replies[f"GET /v1/sandboxes/{ID}/ports"] = {"ports": [port]}
    server.replies[f"POST /v1/sandboxes/{ID}/ports/80/link"] = {"url": "http://b.test", "expires_at": None}
    assert cli("ports", ID).output.split()[4:] == ["80", r"a\x1b[2J", "0.0.0.0,::", "http://a.test"]
    assert cli("ports", ID, "--link", 80).output == "http://b.test\n"


def test_cp_reads_a_file_that_claims_to_be_empty(server, tmp_path):
    server.replies[f"GET /v1/sandboxes/{ID}/entries"] = {"type": "file", "size_bytes": 0}
    server.replies[f"GET /v1/sandboxes/{ID}/files"] = httpx.Response(200, text="Linux")
    cli("cp", f"{ID}:/proc/version", tmp_path)
    assert (tmp_path / "version").read_text() == "Linux"


def test_the_timeline_is_printed_as_text_that_a_guest_cannot_forge_and_is_followed_to_its_end(server):
    stdout = {"start": "a\x1b[2J\n2030-01-01T00:00:00Z forged", "omitted_bytes": 9, "end": "z"}
    fields = {"command_id": "c", "command": "make\nall", "exit_code": 0, "signal": None, "stdout": stdout}
    entry = {"id": 4, "at": "2030-01-02T03:04:05.678Z", "kind": "command", "action": "ended", "fields": fields}
    path = f"GET /v1/sandboxes/{ID}/timeline"
    server.replies = {
        path: {"entries": [entry], "next": None},
        f"{path}/events": event_stream(("entry", entry | {"id": 5}), ("end", {})),
    }
    assert cli("timeline", ID).stdout.splitlines() == [
        '2030-01-02T03:04:05Z command ended "make\\nall" exit_code=0',
        "    stdout | a\\x1b[2J",
        "    stdout | 2030-01-01T00:00:00Z forged",
        "    stdout (9 bytes omitted)",
        "    stdout | z",
    ]
    lines = cli("timeline", "-f", "--json", "--kind", "command", "--kind", "cell", ID).stdout.splitlines()
    assert list(map(json.loads, lines)) == [entry, entry | {"id": 5}]
    assert dict(server.requests[f"{path}/events"].url.params) == {"kind": "command,cell", "after": "4"}


def test_a_timeline_field_of_a_later_release_is_printed_as_json(server):
    entry = {"id": 1, "at": "2030-01-02T03:04:05.678Z", "kind": "gpu", "action": "used", "fields": {"peak": {"mib": 7}}}
    server.replies = {f"GET /v1/sandboxes/{ID}/timeline": {"entries": [entry], "next": None}}
    assert cli("timeline", ID).stdout == '2030-01-02T03:04:05Z gpu used peak={"mib": 7}\n'


def test_timeline_settings_are_sent_only_as_far_as_they_are_given(server):
    server.replies = {"PATCH /v1/teams/a": {}, f"PATCH /v1/sandboxes/{ID}": {}}
    cli("teams", "set", "a", "--json", "--timeline", "no_output", "--timeline-days", "default")
    assert server.body_of("PATCH /v1/teams/a")["timeline"] == {"level": "no_output", "retention_days": None}
    cli("timeline", ID, "--set-level", "off")
    assert server.body_of(f"PATCH /v1/sandboxes/{ID}") == {"timeline": {"level": "off"}}


def test_ps_searches_and_shows_the_time_left_of_a_stopped_timeout(server):
    sandbox = {"id": ID, "template_name": "base", "state": "paused", "cause": "request", "vcpus": 2, "memory_mib": 512}
    sandbox |= {"created_at": "2020-01-01T00:00:00Z", "timeout_at": None, "metadata": {}}
    stopped = sandbox | {"timeout_remaining_seconds": 600}
    server.replies["GET /v1/sandboxes"] = {"sandboxes": [stopped, sandbox], "next": None}
    _, with_timeout, of_earlier_release = cli("ps", "--search", "a=b 100%").stdout.splitlines()
    assert server.requests["GET /v1/sandboxes"].url.params["search"] == "a=b 100%"
    assert with_timeout.split()[-4:] == ["10m", "after", "waking", "-"]
    assert of_earlier_release.split()[-3:] == ["ago", "-", "-"]
