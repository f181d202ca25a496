"""Real clients in a real guest work through an allowlist, with no flags for certificates."""

import base64
import gzip
import hashlib
import io
import json
import socket
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest

from hullbox.host import certificates, programs
from tests.harness.sealed import web
from tests.harness.sealed.world import GRPC_PORT, A
from tests.harness.waiting import PATIENCE_SECONDS


@pytest.mark.manual
def test_pip_installs_from_an_index_and_its_file_host(guest, world):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "print('from pip')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    link = b'<a href="https://files.test/tiny-1-py3-none-any.whl">tiny</a>'
    world.pages |= {
        "/simple/tiny": lambda _: web.Reply(headers={"content-type": "text/html"}, body=link),
        "/tiny-1": wheel.getvalue(),
    }
    guest.allow("a.test", "files.test")
    assert guest.sh("pip install -q --index-url https://a.test/simple tiny && python -m tiny") == "from pip"


@pytest.mark.manual
def test_npm_installs_a_scoped_package(guest, world):
    with tarfile.open(fileobj=(tarball := io.BytesIO()), mode="w:gz") as archive:
        manifest = json.dumps({"name": "@scope/tiny", "version": "1.0.0"}).encode()
        (entry := tarfile.TarInfo("package/package.json")).size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    version = {"name": "@scope/tiny", "version": "1.0.0", "dist": {"tarball": "https://a.test/tiny.tgz"}}
    packument = {"name": "@scope/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    world.pages |= {"/@scope%2ftiny": json.dumps(packument).encode(), "/tiny.tgz": tarball.getvalue()}
    guest.allow("a.test")
    install = "npm install -s --no-audit --no-update-notifier --registry https://a.test @scope/tiny"
    assert guest.sh(f"cd $(mktemp -d); {install}; ls node_modules/@scope") == "tiny"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_apt_updates_and_downloads_under_sudo(guest, world, scheme):
    package = f"a package for {scheme}".encode()
    index = "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: ./moved.deb\n"
    index += f"Size: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    world.pages |= {
        "/repo/./Packages.gz": gzip.compress(index.encode()),
        "/repo/./moved.deb": lambda _: web.Reply(302, {"location": f"{scheme}://files.test/tiny.deb"}),
        "/repo/": lambda _: web.Reply(404),
        "/tiny.deb": package,
    }
    guest.allow("a.test", "files.test")
    script = f"""
        cd $(mktemp -d); chmod 777 .; echo 'deb [trusted=yes] {scheme}://a.test/repo ./' >list
        apt() {{ sudo apt-get -qq -o Dir::Etc::SourceList=$PWD/list "$@"; }}
        apt update && apt download tiny && cat tiny*.deb
    """
    assert guest.sh(script) == package.decode()


def test_git_clones_and_pushes_with_a_basic_credential(server, guest, world, tmp_path):
    value = server.add_credential("git", "a.test", username="token")["value"]
    programs.run("git", "init", "--bare", "--initial-branch=main", tmp_path / "repo")
    expected = ["Basic " + base64.b64encode(f"token:{value}".encode()).decode()]
    world.pages["/git"] = lambda request: (
        web.git_backend(tmp_path, request) if request["authorization"] == expected else web.Reply(401)
    )
    guest.allow("a.test")
    script = """
        set -e; cd $(mktemp -d); git clone -q https://a.test/git/repo one 2>/dev/null; cd one
        head -c 1200000 /dev/urandom >file; git add file; git -c user.name=a -c user.email=a@a.test commit -qm pushed
        git push -q origin HEAD:main; git clone -q https://a.test/git/repo ../two; cmp file ../two/file && echo same
    """
    assert guest.sh(script) == "same"
    assert programs.run("git", "-C", tmp_path / "repo", "log", "--format=%s", "main") == "pushed\n"


def test_node_fetches_and_streams_events_and_opens_a_websocket(guest, world):
    world.pages["/release"] = lambda _: world.released.set() or web.Reply()
    guest.allow("a.test")
    script = """
        const events = (await fetch('https://a.test/stream')).body.pipeThrough(new TextDecoderStream()).getReader()
        const first = (await events.read()).value
        await fetch('https://a.test/release')
        const last = (await events.read()).value
        const socket = new WebSocket('wss://a.test/switch')
        socket.onopen = () => socket.send('ping')
        socket.onmessage = ({ data }) => { console.log(JSON.stringify([first, last, data])); process.exit() }
    """
    printed = guest.sh(
        'node --no-warnings --experimental-websocket --input-type=module -e "$CODE"', envs={"CODE": script}
    )
    assert json.loads(printed) == ["data: first\n\n", "data: last\n\n", "ping"]


def test_grpc_runs_in_both_directions_at_once_with_its_trailers_and_a_credential(server, guest, world, tmp_path):
    value = server.add_credential("key", f"a.test:{GRPC_PORT}")["value"]

    def chat(messages, context):
        context.set_trailing_metadata(
            [("is-known", str(dict(context.invocation_metadata())["authorization"] == f"Bearer {value}"))]
        )
        yield from (message.upper() for message in messages)

    pem, methods = world.certificate("a.test").encode(), {"Chat": grpc.stream_stream_rpc_method_handler(chat)}
    service = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("test.Echo", methods)])
    service.add_secure_port(f"unix:{tmp_path}/service", grpc.ssl_server_credentials([(pem, pem)]))
    service.start()
    guest.allow(f"a.test:{GRPC_PORT}")

    # gRPC dials from threads of its own, in whatever namespace those are, so it is kept to Unix sockets.
    def dial_service():
        (onward := socket.socket(socket.AF_UNIX)).connect(f"{tmp_path}/service")
        return onward

    def bridge(listener, dial):
        with listener, listener.accept()[0] as accepted, dial() as onward:
            web.splice(accepted, onward)

    with world.outside.entered():
        far = socket.create_server((A, GRPC_PORT))
    near = socket.create_server(f"{tmp_path}/guest", family=socket.AF_UNIX)
    for ends in ((far, dial_service), (near, partial(guest.connect, guest.resolve("a.test"), GRPC_PORT))):
        threading.Thread(target=bridge, args=ends, daemon=True).start()

    roots = certificates.certificate_of((server.layout.tls / "egress-authority-v1.pem").read_text()).encode()
    options = [("grpc.ssl_target_name_override", "a.test"), ("grpc.default_authority", f"a.test:{GRPC_PORT}")]
    answered = threading.Semaphore(0)

    def turns():
        for word in (b"one", b"two" * 500_000):
            yield word
            answered.acquire()

    with grpc.secure_channel(f"unix:{tmp_path}/guest", grpc.ssl_channel_credentials(roots), options) as channel:
        call = channel.stream_stream("/test.Echo/Chat")(turns(), timeout=PATIENCE_SECONDS)
        assert [answered.release() or reply for reply in call] == [b"ONE", b"TWO" * 500_000]
        assert dict(call.trailing_metadata()) == {"is-known": "True"}
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary("/test.Echo/Nothing")(b"", timeout=PATIENCE_SECONDS)
    service.stop(None)
