"""Builds run under systemd wherever their image has it or can get it."""

from unittest import mock

import pytest
from e2b import Template, TimeoutException

from hullbox.guest.builds import packages
from hullbox.host import programs
from hullbox.images import debian
from tests.harness.building import build, from_base, mirror_debian
from tests.harness.images import PASSWORD, USER, oci_archive
from tests.harness.mirrors import debian_packages
from tests.harness.work import sh

# It takes a while to start, so that a build which did not wait for it would fail.
UNIT = r"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'sleep 2; touch /dev/shm/up'\n"
UNIT += r"[Install]\nWantedBy=multi-user.target\n"
# Debian 12's packages expect the links that its container image has.
MERGED_USR = '--setup-hook=for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1/$d"; done'


def with_unit(template):
    return (
        template.run_cmd(f'printf "{UNIT}" >/etc/systemd/system/own.service; systemctl enable --now own', user="root")
        .run_cmd("rm /dev/shm/up && cp /.e2b /seen-by-step", user="root")
        .set_start_cmd("cp /dev/shm/up ~/seen-at-start", "test -e ~/seen-at-start")
    )


@pytest.mark.manual
def test_a_step_starts_a_unit_which_then_runs_before_the_start_command_and_a_key_closes_sshd(server):
    key = 'mkdir .ssh && ssh-keygen -qt ed25519 -N "" -f key && mv key.pub .ssh/authorized_keys'
    lines = build(server.start(), with_unit(from_base().run_cmd(key)))
    (template,) = server.request("GET", "/templates").json()
    sandbox = server.create(templateID="made")
    assert sh(sandbox, "cat /proc/1/comm; systemctl is-active own").split() == ["systemd", "active"]
    names = [f"{name}={template['templateID']}" for name in ("ENV_ID", "TEMPLATE_ID")]
    assert sh(sandbox, "cat /.e2b /seen-by-step").split() == [*names, f"BUILD_ID={template['buildID']}"] * 2

    assert "The template has an authorized_keys file, so its sshd refuses empty passwords." in lines
    ssh = "ssh -q -o StrictHostKeyChecking=no -o BatchMode=yes"
    logins = f"{ssh} -i key localhost whoami; {ssh} root@localhost whoami || echo refused"
    assert sh(sandbox, logins).split() == ["user", "refused"]


@pytest.fixture(scope="module", params=["trixie", "bookworm"])
def debian_image(request, tmp_path_factory):
    """A minimal Debian laid out as its container image is, and a repository with what a build adds to it."""
    tree = tmp_path_factory.mktemp("image") / "root"
    with mock.patch.object(debian, "SUITE", request.param):
        extra, hooks = (["usr-is-merged"], [MERGED_USR]) if request.param == "bookworm" else (["apt"], [])
        wanted = (*packages.EVERYWHERE.values(), *packages.ON_DEBIAN.values())
        repository = debian_packages("apt", "mawk", *extra, *wanted)
        debian.bootstrap(repository, tree, "essential", ["apt", "mawk"], lambda line: None, *hooks)
    (tree / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (tree / "usr/sbin/policy-rc.d").chmod(0o755)
    return tree, repository


@pytest.mark.manual
@pytest.mark.timeout(3600)
def test_a_debian_image_gets_systemd_sshd_and_sudo_from_its_own_packages(debian_image, server, registry, world):
    tree, repository = debian_image
    (tree / "etc/apt/sources.list").write_text(mirror_debian(world, repository) + "\n")
    programs.run("tar", "--create", "--file", tree.with_name("root.tar"), "--directory", tree, ".")
    image = registry.push("debian:1", oci_archive(tree.with_name("root.tar").read_bytes()))
    lines = build(server.start(), with_unit(Template().from_image(image, USER, PASSWORD)))
    assert [line for line in lines if line.startswith("Warning")] == []

    sandbox = server.create(templateID="made", network={"allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]})
    facts = [
        ("cat /proc/1/comm", "systemd"),
        ("systemctl is-system-running", "running"),
        ("id -Gn; sudo id -un", "user sudo\nroot"),
        ("ssh -q -o StrictHostKeyChecking=no root@localhost id -un", "root"),
        ("curl -sf https://a.test/ && git --version >/dev/null", "ok"),
        ("ping -c1 localhost >/dev/null && sudo iptables -S INPUT", "-P INPUT ACCEPT"),
        ("test -e /usr/sbin/policy-rc.d || echo $SHELL", "/bin/bash"),
    ]
    assert [(command, sh(sandbox, command)) for command, _ in facts] == facts
    with pytest.raises(TimeoutException, match="it rebooted"):
        sh(sandbox, "reboot; sleep 600", user="root")
