"""The gateway installs custom servers from git, and the catalogue's packages at a create or in a build."""

import io
import json
import shutil
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import pytest
from e2b import CommandExitException, Sandbox, Template
from mcp import MCPError

from hullbox.host import programs
from tests.harness.building import build
from tests.harness.sealed import web
from tests.harness.sealed import world as places
from tests.mcp_gateway.clients import ask, call, tools

pytestmark = [pytest.mark.manual, pytest.mark.timeout(1500)]
SOURCE = Path(__file__).with_name("own_server.py")
ONLY_GITHUB = {"allow_out": ["github.com"], "deny_out": ["0.0.0.0/0"]}


@pytest.fixture
def github(world, tmp_path):
    """In the sealed network, github.com is a test host with the repositories acme/one and acme/two."""
    for name in ("one", "two"):
        repository = tmp_path / "acme" / name
        repository.mkdir(parents=True)
        shutil.copy(SOURCE, repository)
        for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-ma"]):
            programs.run("git", *arguments, cwd=repository)
    world.names["github.com"] = places.A
    world.pages["/acme/"] = partial(web.git_backend, tmp_path)


@pytest.fixture
def packages(world):
    """Serves the packages that catalog.toml names."""
    manifest = json.dumps({"name": "own", "version": "1.0.0", "bin": {"own-server": "server.py"}}).encode()
    tarball = io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        for name, content in {"package.json": manifest, "server.py": SOURCE.read_bytes()}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    world.pages["/packages/own.tgz"] = tarball.getvalue()

    wheel = io.BytesIO()
    details = {
        "METADATA": "Metadata-Version: 2.1\nName: own-server\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nown-server = own_server:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("own_server.py", SOURCE.read_text())
        for name, text in details.items():
            archive.writestr(f"own_server-1.dist-info/{name}", text)
    world.pages["/packages/own_server-1"] = wheel.getvalue()


def test_custom_servers_are_cloned_installed_run_and_restarted(server, github):
    word = 'it\'s $HOME "ü"\nsecond line'
    chosen = {
        "github/acme/one": {
            "installCmd": "sudo touch made-$RANDOM && echo installed",
            "runCmd": "python own_server.py $((1 + 1))",
            "envs": {"WORD": word},
        },
        "github/acme/two": {"install_cmd": "mv own_server.py moved.py", "run_cmd": "python moved.py two"},
    }
    sandbox = Sandbox.create(mcp=chosen, network=ONLY_GITHUB, envs={"FROM_CREATE": "sandbox"})
    assert tools(sandbox) == ["describe", "crash", "two-describe", "two-crash"]
    first = json.loads(call(sandbox, "describe"))
    assert (first["arguments"], first["env"]["WORD"], first["env"]["FROM_CREATE"]) == (["2"], word, "sandbox")
    assert sandbox.get_mcp_token() not in json.dumps(first)
    second = json.loads(call(sandbox, "two-describe"))
    assert (second["arguments"], "WORD" in second["env"]) == (["two"], False)
    assert "second line" not in json.dumps(second)

    progress = []

    async def note(done, total, message):
        progress.append((done, total))

    ask(sandbox, lambda client: client.call_tool("describe", progress_callback=note))
    assert progress == [(1, 2)]

    with pytest.raises(MCPError, match="'github/acme/one' ended during the call"):
        call(sandbox, "crash")
    restarted = json.loads(call(sandbox, "one-describe"))
    assert restarted["pid"] != first["pid"]
    assert restarted["files"] == first["files"]
    assert len([name for name in first["files"] if name.startswith("made-")]) == 1
    assert [message for message in server.messages(sandbox.sandbox_id) if "crashing as asked" in message]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"installCmd": "echo no compiler; exit 3", "runCmd": "true"}, r"installCmd ended with status 3.*no compiler"),
        ({"runCmd": "echo no key >&2"}, r"its process ended.*no key"),
    ],
    ids=["install", "run"],
)
def test_a_custom_server_that_fails_says_why_and_leaves_no_sandbox(server, github, options, cause):
    with pytest.raises(CommandExitException, match=rf"(?s)'github/acme/one' did not start: {cause}"):
        Sandbox.create(mcp={"github/acme/one": options}, network=ONLY_GITHUB)
    assert server.sandbox_ids() == []


def test_add_mcp_server_installs_the_operators_entries_for_use_with_no_network(server, world, packages):
    template = Template().from_template("mcp-gateway").add_mcp_server(["fromNpm", "fromPypi", "time"])
    assert "The MCP server 'fromPypi' is installed." in "\n".join(build(server, template, memory_mb=1024))
    world.reset()

    chosen = {"fromNpm": {"word": "${a} b", "paths": ["/x y", "/z"]}, "fromPypi": {"apiKey": "key"}}
    sandbox = Sandbox.create("made", mcp=chosen, allow_internet_access=False)
    assert json.loads(call(sandbox, "from-npm-describe"))["arguments"] == ["--word=${a} b", "/x y", "/z"]
    assert json.loads(call(sandbox, "fromPypi-describe"))["env"]["API_KEY"] == "key"
    assert world.connections == []
