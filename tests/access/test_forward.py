"""`hullbox forward` carries TCP connections to a sandbox, and `hullbox exec` carries bytes."""

import base64
import glob
import os
import re
import subprocess
from contextlib import suppress

import pytest

from tests.harness import contract
from tests.harness.access import (
    REVERSING_SERVER,
    assert_reverses,
    assert_reverses_at_once,
    connect,
    ended,
    forwarding,
)
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.server import HULLBOX, environment
from tests.harness.waiting import PATIENCE_SECONDS
from tests.harness.work import sh


@in_the_lab_by_hand
def test_connections_reach_a_loopback_server_and_half_close_until_the_sandbox_is_gone(server, sandbox, where):
    sandbox.files.write("reversing.py", REVERSING_SERVER)
    sh(sandbox, "python3 reversing.py")
    over_tls = server.url.replace("http:", "https:")
    with forwarding(server, sandbox.sandbox_id, 7000, 7002, url=over_tls) as (process, port, closed_port):
        assert_reverses(connect(port), 3_000_000)
        assert_reverses_at_once(port, 50)
        with connect(closed_port) as refused, pytest.raises(ConnectionResetError):
            refused.recv(1)
        assert "Nothing listens on port 7002" in process.stderr.readline()

        with connect(port) as cut_off:
            assert_reverses(connect(port))
            sandbox.kill()
            with pytest.raises(ConnectionResetError):
                cut_off.recv(1)
        with suppress(ConnectionError):
            connect(port).close()
        assert (process.wait(PATIENCE_SECONDS), "was not found" in process.stderr.read()) == (1, True)
    first = server.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline", params={"kind": "session"})["entries"][0]
    assert (first["fields"]["protocol"], first["fields"]["destination"]) == ("forward", "localhost:7000")


def test_exec_holds_back_no_byte_while_text_streams_keep_characters_whole(server, sandbox):
    script = r"printf 'A\xe2'; read; printf '\x82\xac\xe2'"
    command = [HULLBOX, "exec", "-i", sandbox.sandbox_id, script]
    env = environment({"url": server.url, "api_key": server.key})
    with ended(subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)) as process:
        assert process.stdout.read(100) == b"A\xe2"
        (running,) = server.api(f"GET /sandboxes/{sandbox.sandbox_id}/commands")["commands"]
        joined_midway = sandbox.commands.connect(running["pid"])
        assert process.communicate(b"\n", PATIENCE_SECONDS)[0] == b"\x82\xac\xe2"
    assert joined_midway.wait().stdout == "€\ufffd"

    def output(**options):
        path = f"/v1/sandboxes/{sandbox.sandbox_id}/commands/{running['id']}/events"
        with contract.following(server, path, **options) as events:
            return [(name, data.get("data")) for _, name, data in events][:-1]

    assert output() == [("stdout", "A"), ("stdout", "€"), ("stdout", "\ufffd")]
    assert output(last_id="1") == [("stdout", "€"), ("stdout", "\ufffd")]
    assert output(last_id="1", encoding="base64") == [("stdout", base64.b64encode(b"\x82\xac\xe2").decode())]


@pytest.mark.manual
def test_psql_uses_a_postgresql_that_listens_on_the_sandboxs_loopback(server, sandbox, tmp_path):
    """The sandbox has no network, so it gets this machine's PostgreSQL, with the libraries that it lacks."""
    (home,) = glob.glob("/usr/lib/postgresql/*")[-1:]
    programs = [f"{home}/bin/{name}" for name in ("postgres", "initdb", "pg_ctl")]
    libraries = set(re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *programs], text=True)))
    missing = sh(sandbox, f"for path in {' '.join(libraries)}; do [ -e $path ] || echo $path; done").split()
    modules = glob.glob(f"{home}/lib/*.so")
    paths = [*programs, *modules, home.replace("/lib/", "/share/"), *map(os.path.realpath, missing)]
    sandbox.files.write("/tmp/postgresql.tar", subprocess.check_output(["tar", "-cP", *paths]), request_timeout=300)
    sh(sandbox, "tar -xPf /tmp/postgresql.tar && ldconfig", user="root")
    sh(
        sandbox,
        f"{home}/bin/initdb -N -A trust --no-locale data && {home}/bin/pg_ctl -D data -l log -o '-k /tmp' start",
    )

    rows = "".join(f"{number}\n" for number in range(50_000))
    with forwarding(server, sandbox.sandbox_id, 5432) as (_, port):
        statements = ["CREATE TABLE t (n int)", "COPY t FROM STDIN", "COPY t TO STDOUT"]
        psql = ["psql", "-Xq", f"postgresql://user@127.0.0.1:{port}/postgres", *(f"-c{each}" for each in statements)]
        assert subprocess.check_output(psql, input=rows, text=True, timeout=PATIENCE_SECONDS) == rows
