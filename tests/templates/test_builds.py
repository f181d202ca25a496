import gzip
import itertools
import signal
import sqlite3
from contextlib import closing

import pytest
from e2b import Template, wait_for_file

from hullbox.engine.builds.log import MAX_OUTPUT_LINES
from tests.harness.building import RawBuild, build, from_base
from tests.harness.images import Link, tar_of
from tests.harness.leftovers import assert_settles
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def query(server, statement):
    with closing(sqlite3.connect(server.layout.database)) as database, database:
        return database.execute(statement).fetchall()


def test_steps_run_behind_the_gateway_and_only_a_changed_one_runs_again(server, world):
    def recipe(last):
        fetching = "curl -sf https://a.test/first && ! curl -s -m 20 http://private.test/"
        return from_base().run_cmd(fetching).set_envs({"A": "1"}).set_envs({"B": "${A}2"}).run_cmd(last)

    credential = server.start().add_credential("index", "a.test")
    build(server, recipe("echo old $B >made"))
    old = server.create(templateID="made")
    lines = build(server, recipe("curl -sf https://a.test/last && echo new $B >made"))
    assert [line.split()[0] for line in lines if "/4]" in line] == ["CACHED"] * 4 + ["[4/4]"]
    assert [request.target for request in world.requests] == ["/first", "/last"]
    assert credential["value"] in str(world.requests[0].headers)
    new = server.create(templateID="made")
    server.native(old.sandbox_id, "suspend")
    server.native(old.sandbox_id, "wake")
    assert [sh(one, "cat made; echo $B") for one in (old, new)] == ["old 12\n12", "new 12\n12"]
    assert sorted(server.sandbox_ids()) == sorted([old.sandbox_id, new.sandbox_id])

    # Another team shares no layer, and may use the template only once it is public.
    def create_as_other():
        return server.request("POST", "/sandboxes", key=key, json={"templateID": "default/made"})

    key = key_of_another_team(server)
    assert create_as_other().status_code == 404
    server.request("PATCH", "/v2/templates/made", json={"public": True})
    assert server.request("DELETE", f"/sandboxes/{create_as_other().json()['sandboxID']}", key=key).status_code == 204
    assert server.request("DELETE", "/templates/default/made", key=key).status_code == 404

    forced = RawBuild(server).start(
        "curl -sf https://a.test/first && ! curl -s -m 20 http://private.test/", "false", force=True
    )
    assert (forced.outcome()[0], world.requests[-1].target) == ("2", "/first")
    server.request("DELETE", f"/v1/credentials/{credential['id']}")


@pytest.mark.manual
def test_paths_take_variables_links_survive_and_a_layer_made_anew_outdates_those_above(server):
    upload = {"real/file": b"x", "alias": Link("real"), "alias/file": b"x", "a.txt": b"a"}
    copying, _ = RawBuild(server.start()).upload(gzip.compress(tar_of(upload)))
    stamping = {"type": "RUN", "args": ["mkdir /run/own; echo $SRANDOM | tee /stamp", "root"]}
    steps = [
        stamping,
        {"type": "ENV", "args": ["APP", "/srv/app"]},
        {"type": "WORKDIR", "args": ["$APP"]},
        copying | {"args": [".", "${APP}/all"]},
        copying | {"args": ["alias", "followed"]},
        copying | {"args": ["*.txt", "conf/", "", "0744"]},
        "exit 9",
    ]
    assert RawBuild(server).start(*steps).outcome()[0] == "7"
    assert (forced := RawBuild(server).start(stamping | {"force": True}, "false")).outcome()[0] == "2"
    assert RawBuild(server).start(*steps[:-1]).outcome() is None
    facts = "cat /stamp; pwd; readlink all/alias; ls followed /run/own; stat -c %a conf conf/a.txt"
    stamp, *rest = sh(server.create(templateID="made"), facts).split()
    assert (stamp in forced.lines(), rest) == (
        True,
        ["/srv/app", "real", "/run/own:", "followed:", "file", "755", "744"],
    )

    for (saved_id,) in query(server, "SELECT saved_id FROM layers"):
        (server.layout.storage / "snapshots" / saved_id / "disk").write_bytes(b"damaged")
    assert "A cached layer was damaged" in RawBuild(server).start(stamping).outcome()[1]
    assert RawBuild(server).start(stamping, "exit 9").outcome()[0] == "2"


@pytest.mark.manual
def test_a_start_command_is_inherited_and_runs_again_after_a_boot_or_a_change_of_host(server):
    start = "head -c 9 /dev/urandom | base64 >/dev/shm/word; exec sleep 99999"
    build(server.start(), from_base().set_start_cmd(start, wait_for_file("/dev/shm/word")), "parent")
    build(server, Template().from_template("parent"), cpu_count=1, memory_mb=256)

    def word(sandbox=None):
        return sh(sandbox or server.create(templateID="made"), "pgrep -x sleep >/dev/null && cat /dev/shm/word")

    sandbox = server.create(templateID="made")
    assert (sh(sandbox, "nproc"), word(sandbox)) == ("1", first := word())
    server.native(sandbox.sandbox_id, "suspend", memory=False)
    server.native(sandbox.sandbox_id, "wake")
    assert word(sandbox) not in ("", first)

    # Outdated memory serves until the new is there. Memory that is of no use is waited for.
    (memory,) = query(server, "UPDATE builds SET lineage = 'old' WHERE machine LIKE '%256%' RETURNING memory_id")[0]
    assert word() == first
    wait_until(lambda: not (server.layout.storage / "snapshots" / memory).exists(), "the memory is replaced")
    assert (second := word()) != first
    (memory,) = query(server, "SELECT memory_id FROM builds WHERE machine LIKE '%256%'")[0]
    (server.layout.storage / "snapshots" / memory / "state").write_bytes(b"damaged")
    assert word() not in (first, second)


def test_a_template_whose_memory_is_damaged_starts_again_from_its_disk(server):
    assert RawBuild(server.start()).start("echo kept >made").outcome() is None
    ((damaged,),) = query(server, "SELECT memory_id FROM builds WHERE memory_id IS NOT NULL")
    (server.layout.storage / "snapshots" / damaged / "state").write_bytes(b"damaged")
    assert sh(server.create(templateID="made"), "cat made") == "kept"
    assert query(server, f"SELECT id FROM builds WHERE memory_id = '{damaged}'") == []


@pytest.mark.manual
def test_what_goes_wrong_fails_that_build_with_the_cause(server):
    server.start(build_max_archive_mib=4)

    def copying(content):
        step, reply = (raw := RawBuild(server)).upload(content)
        assert reply.status_code == 200
        return raw.start(step).outcome()

    for files in ({"../up": b""}, {"/etc/absolute": b""}, {"link": Link("/etc"), "link/through": b""}):
        assert copying(gzip.compress(tar_of(files))) == (
            "1",
            f"Cannot copy '.': The archive has a path that leads out of it: {[*files][-1]!r}",
        )
    assert "expands past the limit" in copying(gzip.compress(tar_of({"zeros": bytes(5 << 20)})))[1]
    assert "not a gzipped tar file" in copying(gzip.compress(tar_of({"file": b"x"}))[:-9])[1]
    assert RawBuild(server).upload(bytes(5 << 20))[1].status_code == 413
    step, cause = RawBuild(server).start(startCmd="echo broken; exit 4").outcome()
    assert (step, cause.endswith("exit status 4\n  broken")) == ("finalize", True)
    assert RawBuild(server).start(fromTemplate="nowhere").outcome()[0] == "base"
    assert "Step 1" in RawBuild(server).start({"type": "VOLUME", "args": ["/"]}, expect=400).reply.text
    assert server.request("GET", "/templates/aliases/made").status_code == 404
    assert_settles(server)


@pytest.mark.manual
def test_a_step_or_a_ready_command_that_takes_too_long_fails_the_build(server):
    server.start(build_step_timeout_seconds=8, build_ready_timeout_seconds=30)
    step, cause = RawBuild(server).start("sleep 99999").outcome()
    assert (step, "sleep 99999 did not finish in 8 s" in cause) == ("1", True)
    step, cause = RawBuild(server).start(startCmd="sleep 99999", readyCmd="echo not yet; false").outcome()
    assert (step, "did not pass in 30 s\n  not yet" in cause) == ("finalize", True)


def test_a_flood_of_output_keeps_its_start_and_its_end(server):
    raw = RawBuild(server.start()).start(f"seq {2 * MAX_OUTPUT_LINES}; false")
    assert raw.outcome()[1].endswith(f"\n  {2 * MAX_OUTPUT_LINES}")
    numbers = [int(line) for line in raw.lines() if line.isdecimal()]
    assert numbers == [*range(1, MAX_OUTPUT_LINES + 1), *range(2 * MAX_OUTPUT_LINES - 99, 2 * MAX_OUTPUT_LINES + 1)]


def test_an_interrupted_build_leaves_the_last_good_one_and_nothing_else(server):
    def endless(*, shares_a_layer=False):
        number = next(numbers)
        # To go on from a cached layer takes a boot, which is slow.
        first_step = "echo good >made" if shares_a_layer else f"echo {number} >made"
        return RawBuild(server).start(first_step, f"echo bad >made; echo begun; sleep {number}").await_line("begun")

    numbers = itertools.count(99999)  # Identical builds would not replace each other.

    assert RawBuild(server.start()).start("echo good >made").outcome() is None
    replaced = endless()
    killed = endless(shares_a_layer=True)
    assert "has replaced this one" in replaced.outcome()[1]
    assert server.sandbox_ids() == []
    server.stop(signal.SIGKILL)
    assert "The server stopped during the build" in (server.start() and killed.outcome())[1]
    stopped = endless(shares_a_layer=True)
    server.stop()
    assert (server.start() and stopped.outcome())[0] == "2"
    assert_settles(server)
    assert sh(server.create(templateID="made"), "cat made") == "good"
    endless()
    assert server.request("DELETE", "/templates/made").status_code == 204
    assert_settles(server)
    assert list((server.layout.storage / "snapshots").iterdir()) == []
