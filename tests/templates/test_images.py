"""Templates from container images, in real VMs."""

import gzip
import tarfile

import pytest
from e2b import BuildException, Template, wait_for_port

from tests.harness.access import SshClient
from tests.harness.building import RawBuild, build
from tests.harness.images import PASSWORD, USER, Link, busybox_root, oci_archive, tar_of
from tests.harness.server import hullbox
from tests.harness.sizes import assert_has_size
from tests.harness.work import sh


def test_an_image_without_python_or_glibc_is_pulled_with_credentials_and_runs(server, registry, world, tmp_path):
    lower = {
        "lib": Link("usr/lib"),
        "usr/lib/old": b"",
        "run/own": (None, {"uid": 5}),
        "opt": (None, {"uid": 5}),
        "opaque/old": b"",
        "gone/old": b"",
        "etc/resolv.conf": Link("/x"),
    }
    upper = {
        "opaque/new": (b"new", {"uid": 7, "gid": 8, "mode": 0o4750}),
        "opaque/.wh..wh..opq": b"",
        "opt": None,
        ".wh.gone": b"",
        "lib/.wh.old": b"",
        "lib/hard": (b"", {"type": tarfile.LNKTYPE, "linkname": "opaque/new"}),
        "sbin/apk": b'#!/bin/sh\necho "$@" >/asked-of-apk; exit 1',
        "opt/bin/own": b"#!/bin/sh\necho own $WORD",
    }
    env = ["PATH=/opt/bin:/bin", "WORD=a=b", "HOME=/root"]
    image = registry.push("tiny:1", oci_archive(tar_of(busybox_root() | lower), tar_of(upper), env=env))
    template = Template().from_image(image, USER, PASSWORD).run_cmd("own >built")
    lines = build(server.start(), template.set_start_cmd("busybox nc -lp 80$((40+40)) -e cat", wait_for_port(8080)))
    assert any("the image lacks bash, sudo, curl, git, ss, pgrep" in line for line in lines)
    assert any("no systemd" in line and "own init is process 1" in line for line in lines)
    assert PASSWORD not in f"{lines}{server.log}{server.layout.database.read_bytes().decode(errors='replace')}"
    sandbox = server.create(templateID="made")
    server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", disk_mib=40_000)
    assert_has_size(server, sandbox, 2, 512, 40_000)
    ssh, host = SshClient(server, tmp_path), f"{sandbox.sandbox_id}.hullbox"
    assert ssh.run("ssh", host, "own").stdout == b"own a=b\n"
    ssh.run("scp", f"{host}:/asked-of-apk", "copy")
    assert (tmp_path / "copy").read_text() == sandbox.files.read("/asked-of-apk")
    facts = "id; cat ~/built /asked-of-apk; ls /opaque /gone /usr/lib 2>&1; stat -c '%u %g %a %h' /lib/hard"
    facts += "; stat -c %u /run/own /opt"
    assert sh(sandbox, facts).splitlines() == [
        *("uid=1001(user) gid=1001(user) groups=1001(user)", "own a=b"),
        "add --no-cache bash sudo curl git iproute2 procps",
        *(
            "ls: /gone: No such file or directory",
            "/opaque:",
            "new",
            "",
            "/usr/lib:",
            "hard",
            "modules",
            "7 8 4750 2",
            "5",
            "0",
        ),
    ]
    conventions = "cat /proc/1/comm /run/e2b/.E2B_SANDBOX; echo; echo $SHELL ${PS1:+prompt}; stat -c %a /dev/fuse"
    assert sh(sandbox, conventions).split() == ["hullbox-agent", "true", "/bin/bash", "prompt", "666"]
    assert int(sh(sandbox, "wget -qO- http://a.test/ >/dev/null && grep -c BEGIN $SSL_CERT_FILE")) > 100
    with pytest.raises(BuildException, match="refuses the credentials"):
        build(server, Template().from_image(image, USER, "wrong"))


def test_an_imported_image_is_used_and_one_that_leads_out_of_itself_is_refused(server, tmp_path):
    (archive := tmp_path / "root.tar.gz").write_bytes(gzip.compress(tar_of(busybox_root() | {"etc/../../up": b""}), 1))
    server.start()
    assert hullbox("images", "import", archive, "--as", "own/root", data_dir=server.layout.root).returncode == 0
    outcome = RawBuild(server).start(fromImage="docker.io/own/root:latest").outcome()
    assert outcome == ("base", "The archive has a path that leads out of it: 'etc/../../up'")
    assert hullbox("images", "rm", "own/root", data_dir=server.layout.root).returncode == 0
