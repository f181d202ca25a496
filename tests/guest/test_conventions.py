"""A guest has the files, variables, limits and kernel features that E2B's guests have."""

import json
import uuid

import pytest
from e2b import CommandExitException

from tests.harness.work import sh


def test_a_command_has_a_shell_variable_with_or_without_a_profile(shared_sandbox):
    assert sh(shared_sandbox, "printenv SHELL; grep -z ^SHELL= /proc/$$/environ | tr -d '\\0'").split() == [
        "/bin/bash",
        "SHELL=/bin/bash",
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({".profile": ". ~/.bashrc"}, "bashrc"),
        ({}, "bashrc"),
        ({".profile": "echo profile"}, "bashrc profile"),
        ({".bash_profile": "echo own", ".profile": "echo profile"}, "profile bashrc own"),
    ],
)
def test_a_bashrc_that_asks_for_a_prompt_runs_once(shared_sandbox, files, expected):
    home = f"/tmp/home-{uuid.uuid4()}"
    for name, text in (files | {".bashrc": '[ -z "$PS1" ] && return\necho bashrc'}).items():
        shared_sandbox.files.write(f"{home}/{name}", text)
    assert sh(shared_sandbox, "true", envs={"HOME": home}).split() == expected.split()


def test_files_name_the_sandbox_and_its_template(shared_sandbox):
    names = ("E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID")
    values = [sh(shared_sandbox, f"cat /run/e2b/.{name}") for name in names]
    assert values == ["true", shared_sandbox.sandbox_id, "base"]
    lines = dict(line.split("=") for line in sh(shared_sandbox, "cat /.e2b").splitlines())
    assert uuid.UUID(lines.pop("BUILD_ID"))
    assert lines == {"ENV_ID": "base", "TEMPLATE_ID": "base"}


def test_the_events_address_answers_while_a_server_of_the_user_has_port_80(server, sandbox):
    sh(sandbox, "/.hullbox/usr/bin/busybox httpd -p 80", user="root")
    for address in ("$E2B_EVENTS_ADDRESS", "events.e2b.local"):
        assert json.loads(sh(sandbox, f"curl -fsS {address}/me")) == {"sandboxID": sandbox.sandbox_id}
    assert sh(sandbox, "curl -so /dev/null -w '%{http_code}' e2b.local/missing") == "404"

    post = "curl -so /dev/null -w '%{http_code}' $E2B_EVENTS_ADDRESS/logs -d"
    assert sh(sandbox, f"""{post} '{{"message": "sized", "step": 2}}'""") == "200"
    assert sh(sandbox, f"""{post} '{{"message": "chunked"}}' -H 'Transfer-Encoding: chunked'""") == "200"
    assert [sh(sandbox, f"{post} '{body}'") for body in ("{", "[]")] == ["400", "400"]
    assert server.messages(sandbox.sandbox_id) == ["Sandbox created", "sized", "chunked"]


def test_there_are_no_passwords_no_swap_and_enough_watches(shared_sandbox):
    assert sh(shared_sandbox, "sudo grep -E '^(root|user):' /etc/shadow | cut -d: -f2") == ""
    assert sh(shared_sandbox, "wc -l </proc/swaps; cat /proc/sys/fs/inotify/max_user_watches").split() == [
        "1",
        "524288",
    ]


def test_any_user_opens_fuse_and_tun(shared_sandbox):
    assert sh(shared_sandbox, "exec 3<>/dev/fuse 4<>/dev/net/tun && echo open", user="nobody") == "open"


@pytest.mark.parametrize(
    "script",
    [
        "grep -w overlay /proc/filesystems; test -e /proc/sys/net/bridge/bridge-nf-call-iptables",
        "cat /proc/sys/net/netfilter/nf_conntrack_max",
        "for kind in bridge veth wireguard; do ip link add $kind-1 type $kind; done; ip tuntap add tun1 mode tun",
        "truncate -s 8M /tmp/disk; /.hullbox/usr/bin/busybox mke2fs -F /tmp/disk; mount /tmp/disk /mnt",
        "mount -t binfmt_misc none /mnt; cat /mnt/status",
        "runuser -u user -- unshare --user --map-root-user --net --pid --fork true",
        "grep -w cpuset /sys/fs/cgroup/cgroup.controllers | grep -w cpu | grep -w io | grep -w memory | grep -w pids",
        "grep landlock <(mount -t securityfs none /mnt; cat /mnt/lsm); grep io_uring_setup /proc/kallsyms",
    ],
)
def test_kernel_features_work_at_first_use(shared_sandbox, script):
    shared_sandbox.files.write("/tmp/feature", f"set -e\n{script}\necho works")
    assert sh(shared_sandbox, "unshare --net --mount bash /tmp/feature", user="root").endswith("works")


@pytest.mark.parametrize("program", ["iptables", "iptables-legacy"])
def test_the_firewall_rules_that_docker_uses_work_at_first_use(shared_sandbox, program):
    rules = [
        "-t nat -A POSTROUTING -m addrtype ! --dst-type LOCAL -j MASQUERADE",
        "-A FORWARD -m conntrack --ctstate ESTABLISHED -m comment --comment a -j ACCEPT",
        "-t mangle -A OUTPUT -j ACCEPT",
        "-t raw -A OUTPUT -j ACCEPT",
    ]
    script = " && ".join([*(f"{program} {rule}" for rule in rules), f"{program.replace('ip', 'ip6')} -S INPUT"])
    assert sh(shared_sandbox, f"unshare --net sh -c '{script}'", user="root") == "-P INPUT ACCEPT"


@pytest.mark.parametrize("kind", ["xfs", "squashfs", "nfs", "nfs4"])
def test_filesystems_load_at_first_use(shared_sandbox, kind):
    with pytest.raises(CommandExitException):
        sh(shared_sandbox, f"mount -r -t {kind} /dev/vdb /mnt", user="root")
    assert kind in sh(shared_sandbox, "cat /proc/filesystems").split()
