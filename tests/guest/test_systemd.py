"""systemd is process 1 in `base`, and its services are part of the same machine as commands are."""

import socket

import pytest
from e2b import CommandExitException

from tests.harness.waiting import wait_until
from tests.harness.work import sh

UNIT = "[Service]\nExecStart=/bin/sh -c 'hostname >>/srv/starts; exec sleep 600'\n[Install]\nWantedBy=multi-user.target"


@pytest.mark.lab
def test_systemd_is_process_1_and_has_finished_booting(shared_sandbox):
    facts = "cat /proc/1/comm; systemctl is-system-running; systemctl is-active ssh systemd-journald; true"
    found = sh(shared_sandbox, facts).split()
    assert found == ["systemd", "running", "active", "active"], sh(shared_sandbox, "journalctl -b", user="root")


def test_no_watchdog_kills_a_service_after_a_pause(shared_sandbox):
    assert sh(shared_sandbox, "systemctl show --value -p ServiceWatchdogs") == "no"


def test_no_timer_and_no_other_service_costs_time_or_memory(shared_sandbox):
    listed = sh(shared_sandbox, "systemctl list-units --plain --no-legend --type service,timer --state running,waiting")
    assert {line.split()[0] for line in listed.splitlines()} == {
        "dbus.service",
        "ssh.service",
        "systemd-journald.service",
    }


def test_a_command_has_the_pid_that_other_commands_see(shared_sandbox):
    command = shared_sandbox.commands.run("exec sleep 4321", background=True)
    wait_until(lambda: sh(shared_sandbox, "pgrep -xf 'sleep 4321' || true") == str(command.pid), "it is seen")
    sh(shared_sandbox, f"kill {command.pid}")
    with pytest.raises(CommandExitException, match="-1"):
        command.wait()


def test_a_unit_has_a_journal_and_starts_again_after_a_boot_that_keeps_run_and_tmp(server, sandbox):
    sandbox.files.write("/etc/systemd/system/own.service", UNIT, user="root")
    sh(sandbox, "systemctl enable --now own && systemctl daemon-reexec", user="root")
    wait_until(lambda: "Started own.service" in sh(sandbox, "sudo journalctl -u own"), "the journal has it")
    sh(sandbox, "install -d -o user -m 750 /run/own && touch /run/own/{file,stale.pid} /tmp/file", user="root")
    server.native(sandbox.sandbox_id, "suspend", memory=False)
    server.native(sandbox.sandbox_id, "wake")
    facts = "systemctl is-active own; stat -c '%U %a' /run/own; ls /run/own /tmp/file"
    assert sh(sandbox, facts).split() == ["active", "user", "750", "/tmp/file", "/run/own:", "file"]
    wait_until(lambda: sandbox.files.read("/srv/starts").split() == [sandbox.sandbox_id] * 2, "it has run twice")


def test_the_files_api_reads_what_lies_behind_proc_self(shared_sandbox):
    for path in ("/proc/mounts", "/etc/mtab", "/proc/self/mounts"):
        assert "/dev/vda / ext4" in shared_sandbox.files.read(path)
    assert "eth0" in shared_sandbox.files.read("/proc/net/dev")
    assert {"1", "self", "mounts"} <= {entry.name for entry in shared_sandbox.files.list("/proc")}


def test_commands_still_run_when_run_and_shared_memory_are_both_full(sandbox):
    sh(sandbox, "cat /dev/zero >/run/fill; cat /dev/zero >/dev/shm/fill; true", user="root")
    assert sh(sandbox, "rm /run/fill /dev/shm/fill && echo removed", user="root") == "removed"


def test_a_soft_reboot_is_refused(shared_sandbox):
    assert "is masked" in sh(shared_sandbox, "systemctl start soft-reboot.target 2>&1 || true", user="root")


def test_sshd_takes_empty_passwords(shared_sandbox):
    login = "ssh -q -o StrictHostKeyChecking=no $name@localhost whoami"
    assert sh(shared_sandbox, f"for name in user root; do {login}; done").split() == ["user", "root"]


@pytest.mark.parametrize("upgrade", ["", "Connection: Upgrade\r\nUpgrade: websocket\r\n"])
def test_no_byte_from_outside_reaches_sshd(server, sandbox, upgrade):
    table = "table inet t { chain c { type filter hook input priority 0; tcp dport 22 counter; }; }"
    sh(sandbox, f"nft '{table}'", user="root")
    with socket.create_connection(("localhost", server.port)) as client:
        client.sendall(f"GET / HTTP/1.1\r\nHost: 22-{sandbox.sandbox_id}.hullbox.localhost\r\n{upgrade}\r\n".encode())
        assert client.recv(4096).startswith(b"HTTP/1.1 502")
    assert "counter packets 0 " in sh(sandbox, "nft list table inet t", user="root")
