"""What init and the agent promise inside a real guest."""

import pytest
from e2b import CommandExitException, Sandbox

from hullbox.guest import protocol
from tests.harness.waiting import wait_until


def output(sandbox, command, **options):
    return sandbox.commands.run(command, timeout=600, **options).stdout.strip()


def test_the_usual_filesystems_are_mounted(shared_sandbox):
    kinds = output(shared_sandbox, "stat -f -c %T /proc /sys /dev/pts /dev/shm /sys/fs/cgroup").split()
    assert kinds == ["proc", "sysfs", "devpts", "tmpfs", "cgroup2fs"]
    script = "import os, multiprocessing; multiprocessing.Lock(); print(os.ttyname(os.openpty()[1])[:9])"
    assert output(shared_sandbox, f"python -c '{script}'") == "/dev/pts/"


def test_the_host_name_and_localhost_resolve(shared_sandbox):
    found = output(shared_sandbox, 'for name in localhost "$(hostname)"; do getent ahostsv4 $name | head -1; done')
    assert found.split() == ["127.0.0.1", "STREAM", "localhost", "127.0.1.1", "STREAM", shared_sandbox.sandbox_id]


def test_orphans_are_reaped(shared_sandbox):
    pid = output(shared_sandbox, "sleep 600 >/dev/null 2>&1 & echo $!")
    assert output(shared_sandbox, f"ps -o ppid= -p {pid}; kill {pid}") == "1"
    wait_until(lambda: output(shared_sandbox, f"ls -d /proc/{pid} || true") == "", "the orphan is gone")


def test_modules_load_on_demand(shared_sandbox):
    mount = "mkdir -p /tmp/o/{l,u,w,m}; cd /tmp/o; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w o m"
    assert output(shared_sandbox, f"{mount}; stat -f -c %T m", user="root") == "overlayfs"


def test_a_command_inherits_nothing_from_the_agent(shared_sandbox):
    assert output(shared_sandbox, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]
    status = output(shared_sandbox, "grep -E '^(Uid|Gid|Groups|CapPrm|SigBlk|SigIgn)' /proc/self/status")
    fields = {name: values for name, *values in map(str.split, status.splitlines())}
    assert fields["Uid:"] == fields["Gid:"] == ["1000"] * 4
    assert fields["Groups:"] == ["27", "1000"]
    assert [int(fields[name][0], 16) for name in ("CapPrm:", "SigBlk:", "SigIgn:")] == [0, 0, 0]


def test_the_agent_serves_only_the_host(shared_sandbox):
    hello = protocol.message_frame({"op": "hello"})
    shared_sandbox.files.write(
        "ask.py",
        f"import socket\ns = socket.create_connection({(protocol.GUEST_ADDRESS, protocol.PORT)})\n"
        f"try: s.sendall({hello}); print(s.recv(100))\nexcept ConnectionError: print(b'')",
    )
    assert output(shared_sandbox, "python ask.py") == "b''"


@pytest.mark.parametrize(("path", "status"), [("/envs", "401"), ("/files", "404")])
def test_inside_the_guest_only_the_variables_are_served_and_only_for_the_token(shared_sandbox, path, status):
    ask = f"curl -so /dev/null -w '%{{http_code}}' -H 'X-Access-Token: wrong' localhost:{protocol.PORT}{path}"
    assert output(shared_sandbox, ask) == status


def test_root_cannot_kill_the_agent(sandbox):
    output(sandbox, "kill -9 1; kill -INT 1; kill -STOP 1; kill -TERM 1", user="root")
    assert output(sandbox, "echo alive") == "alive"
    watcher = sandbox.files.watch_dir("/home/user")
    assert output(sandbox, "pkill -9 -f '[p]ython'; kill -9 -1; echo spared", user="root") == "spared"
    assert output(sandbox, "touch made; echo $E2B_SANDBOX_ID") == sandbox.sandbox_id
    assert "made" in [event.name for event in watcher.get_new_events()]
    wait_until(lambda: output(sandbox, "systemctl is-active ssh || true") == "active", "systemd has restarted sshd")


@pytest.mark.parametrize(
    "runner", [pytest.param("", marks=pytest.mark.manual), "systemd-run --quiet"], ids=["command", "service"]
)
def test_the_agent_and_systemd_survive_a_fork_bomb(sandbox, runner):
    bomb = "perl -e 'for (1 .. 14) { fork } sleep 600' >/dev/null 2>&1"
    sandbox.commands.run(f"{runner} {bomb}", background=True, user="root", timeout=600)

    def has_hit_a_limit():
        events = [sandbox.files.read(f"/sys/fs/cgroup/{name}.events") for name in ("memory", "pids")]
        return "oom_kill 0" not in events[0] or events[1] != "max 0\n"

    wait_until(has_hit_a_limit, "the bomb has run out of memory or of processes")
    cgroup = "system.slice" if runner else "user"
    sandbox.files.write(f"/sys/fs/cgroup/{cgroup}/cgroup.kill", "1", user="root")
    wait_until(lambda: int(sandbox.files.read("/proc/loadavg").split()[3].split("/")[1]) < 200, "the bomb is gone")
    assert output(sandbox, "systemd-run --quiet --wait --pipe echo alive", user="root") == "alive"


def test_a_service_that_takes_all_memory_is_killed_and_nothing_else(sandbox):
    hog = "systemd-run --quiet --wait --unit hog tail /dev/zero; systemctl show --value -p Result hog"
    assert output(sandbox, f"{hog}; systemctl is-active ssh", user="root").split() == ["oom-kill", "active"]


def test_the_agent_answers_while_memory_runs_out(sandbox):
    sandbox.files.write("/tmp/note", "kept")
    hog = sandbox.commands.run("exec tail /dev/zero", background=True, timeout=600)
    wait_until(lambda: "oom_kill 0" not in sandbox.files.read("/sys/fs/cgroup/memory.events"), "the hog is killed")
    with pytest.raises(CommandExitException) as killed:
        hog.wait()
    assert (killed.value.exit_code, killed.value.error) == (-1, "signal: killed")
    assert output(sandbox, "cat /tmp/note") == "kept"


def test_commands_still_run_when_shared_memory_is_full(sandbox):
    output(sandbox, "cat /dev/zero >/dev/shm/fill; true")
    assert output(sandbox, "rm /dev/shm/fill && echo removed") == "removed"


def test_the_agent_answers_while_the_cpus_are_busy(sandbox):
    output(sandbox, "for _ in $(seq 40); do (while :; do :; done) >/dev/null 2>&1 & done")
    sandbox.files.write("/tmp/note", "busy")
    assert sandbox.files.read("/tmp/note") == "busy"
    assert sandbox.is_running()
    assert int(sandbox.files.read("/proc/loadavg").split()[3].split("/")[0]) >= 40


def test_two_sandboxes_share_no_files_processes_or_randomness(server):
    one, two = Sandbox.create(), Sandbox.create()
    draw = "head -c 32 /dev/urandom | sha256sum; cat /etc/machine-id"
    assert not set(output(one, draw).splitlines()) & set(output(two, draw).splitlines())

    output(one, "touch ~/mark /tmp/mark /dev/shm/mark; sync; sleep 4242 >/dev/null 2>&1 &")
    look = "ls -d ~/mark /tmp/mark /dev/shm/mark 2>/dev/null | wc -l; pgrep -cx sleep || true"
    assert output(one, look).split() == ["3", "1"]
    assert output(two, look).split() == ["0", "0"]
