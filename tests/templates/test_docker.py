"""`hullbox migrate templates` gives a Dockerfile the meaning that Docker gives it. These tests use real VMs."""

import gzip
import hashlib
import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import buildah
from tests.harness.images import Link, oci_archive, root_like, tar_of
from tests.harness.sealed import web
from tests.harness.server import hullbox
from tests.harness.work import sh

DOCKERFILES = Path(__file__).with_name("dockerfiles")
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# By name: the account that has uid 1000, and the image's settings.
IMAGES = {
    "node:22": ("node", {"env": [PATH, "NODE_VERSION=22.1.0"], "Entrypoint": ["false"]}),
    "ubuntu:24.04": ("ubuntu", {"env": [PATH, "WHICH=a.txt"]}),
    "python:3.13": (None, {"env": [PATH, "LANG=C.UTF-8", "PYTHON_VERSION=3.13.1"]}),
    "app:1": ("app", {"env": [PATH], "User": "app", "WorkingDir": "/home/app"}),
}
BUNDLE = {"top": (None, {"uid": 3, "mode": 0o750}), "top/file": (b"x", {"uid": 3, "gid": 4}), "top/link": Link("file")}
CONTEXT = {
    "a.txt": b"a",
    "with space.txt": b"space",
    "private.txt": b"ignored",
    "src/main.py": b"main",
    "src/id.key": b"ignored",
    "src/nested/read.md": b"read",
    "logs/old.log": b"ignored",
    "logs/keep.log": b"kept",
    "bundle.tar.gz": gzip.compress(tar_of(BUNDLE), mtime=0),
    "bundle.tar.xz": lzma.compress(tar_of({"xz": b"xz"})),
    "not-a-tar.gz": gzip.compress(b"text", mtime=0),
    ".dockerignore": b"**/*.key\nprivate*\nlogs\n!logs/keep.log\ne2b.*\n",
}
LISTING = """
    cd /out; find . -type d | sort | while read -r one; do stat -c '%n %u:%g %a' "$one"; done
    find . -type l | sort | while read -r one; do echo "$(stat -c '%n %u:%g' "$one") -> $(readlink "$one")"; done
    find . -type f | sort | while read -r one; do
        echo "$(stat -c '%n %u:%g %a links=%h size=%s' "$one") $(head -c 400 "$one" | tr -c ' -~' '|')"; done
"""


@pytest.fixture(scope="session")
def _buildah_installed():
    buildah.install()


@pytest.fixture
def judge(_buildah_installed, world, tmp_path):
    return buildah.Buildah(tmp_path / "buildah")


@pytest.fixture
def project(tmp_path, world):
    """A folder with the files of CONTEXT, which the sealed network also serves."""
    folder = tmp_path / "project"
    for name, content in CONTEXT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "link-to-a").symlink_to("a.txt")
    (folder / "src/main.py").chmod(0o751)
    (folder / "src/nested").chmod(0o750)
    shutil.chown(folder / "a.txt", 4321, 4321)
    (folder / "e2b.toml").write_text('template_name = "made"\nmemory_mb = 512\n')
    world.pages |= {"/files/remote.txt": b"remote", "/files/bundle.tar.gz": CONTEXT["bundle.tar.gz"]}
    return folder


@pytest.fixture
def import_image(server, tmp_path):
    """Imports one of IMAGES into the server, and returns its archive."""
    imported = []

    def add(name, **settings):
        user, own = IMAGES[name]
        archive = tmp_path / f"image-{len(imported)}.tar"
        archive.write_bytes(oci_archive(tar_of(root_like(user)), **own | settings))
        assert hullbox("images", "import", archive, "--as", name, data_dir=server.layout.root).returncode == 0
        imported.append(name)
        return archive

    server.start()
    yield add
    for name in imported:
        hullbox("images", "rm", name, data_dir=server.layout.root)


def migrate(server, project, dockerfile, *options, status=0):
    """Return the build's log."""
    (project / "e2b.Dockerfile").write_text(dockerfile)
    return server.cli("migrate", "templates", project, *options, status=status).stderr


@pytest.mark.parametrize(
    "name", ["stages", *(pytest.param(name, marks=pytest.mark.manual) for name in ("variables", "copies", "users"))]
)
def test_files_owners_and_variables_are_those_that_buildah_makes(server, project, judge, import_image, name):
    """The files avoid what buildah does otherwise than Docker's BuildKit: the owner of a new WORKDIR, the
    start of an `--exclude` pattern, quoting in a copied here-document, and `.dockerignore` in a bind mount."""
    dockerfile, argument = (DOCKERFILES / f"{name}.Dockerfile").read_text(), "--build-arg=GIVEN=a $b"
    for image in IMAGES:
        if image in dockerfile.replace("${VERSION}", "22"):
            judge.add_image(image, import_image(image))
    expected_env = judge.build(project, DOCKERFILES / f"{name}.Dockerfile", argument)
    expected_files = judge.run(LISTING).splitlines()
    assert len(expected_files) > 5

    migrate(server, project, dockerfile, argument)
    sandbox = server.create(templateID="made")
    assert sh(sandbox, LISTING, user="root").splitlines() == expected_files
    env = dict(line.partition("=")[::2] for line in sh(sandbox, "env").splitlines())
    assert {name: env.get(name) for name in expected_env} == expected_env
    assert not env.keys() & {"GIVEN", "GLOBAL", "DERIVED", "VERSION", "ONLY_WHILE_BUILDING"}
    uid = 1000 if name == "variables" else 1001  # The other images have given 1000 away.
    assert sh(sandbox, "echo $(id -un) $(id -u) $PWD; touch new /usr/local/bin/new") == f"user {uid} /home/user"


@pytest.mark.manual
def test_a_project_on_base_makes_its_own_user_and_removes_its_workdir(server, project):
    dockerfile = """FROM e2bdev/base
RUN useradd -m -u 1000 user && (sleep 9999 &) && test -z "$BASH_VERSION"
RUN test ! -d /run/systemd/system && test -x /usr/sbin/policy-rc.d
WORKDIR /home/user/scaffold
RUN mkdir app && touch app/a && mv * .. && rm -r /home/user/scaffold
USER root
CMD ["false"]
"""
    with (project / "e2b.toml").open("a") as config:
        config.write('start_cmd = "echo $(id -un) $PWD >/started"\nready_cmd = "test -s /started"\n')
    migrate(server.start(), project, dockerfile)
    facts = "mkdir app/b && echo $(cat /started; id -un; id -u; pwd; ls; sudo id -un; pgrep -c -x sleep)"
    sandbox = server.create(templateID="made")
    assert sh(sandbox, facts) == "root /home/user user 1000 /home/user app root 0"
    assert sh(sandbox, "ls /usr/sbin/policy-rc.d; cat /proc/1/comm; id -Gn").split() == ["systemd", "user", "sudo"]


@pytest.mark.manual
def test_a_project_on_base_that_only_uses_user_finds_it(server, project):
    migrate(server.start(), project, "FROM e2bdev/base\nRUN mkdir /app && chown user:user /app\n")
    assert sh(server.create(templateID="made"), "stat -c %U /app") == "user"


@pytest.mark.manual
def test_the_cache_follows_the_files_of_each_line_and_of_earlier_stages(server, project, import_image):
    dockerfile = """FROM node:22 AS first
COPY a.txt /
FROM node:22
COPY src /src
COPY --from=first /a.txt /
"""

    def cached_lines():
        return [line.split()[2] for line in migrate(server, project, dockerfile).splitlines() if "CACHED [" in line]

    import_image("node:22")
    assert cached_lines() == []
    (project / "with space.txt").write_text("no line copies this")
    assert cached_lines() == ["2]", "4]", "5]"]
    (project / "a.txt").write_text("changed")
    assert cached_lines() == ["4]"]
    assert sh(server.create(templateID="made"), "cat /a.txt") == "changed"


def assert_fails(server, project, line, cause):
    error = migrate(server, project, f"FROM node:22\n{line}\n", status=1).partition("The build failed: ")[2]
    assert error.startswith(f"[line 2] {line}")
    assert cause in error


def test_a_checksum_and_a_step_without_network_are_enforced(server, project, import_image):
    import_image("node:22")
    wrong = f"sha256:{hashlib.sha256(b'other').hexdigest()}"
    assert_fails(server, project, f"ADD --checksum={wrong} http://files.test/files/remote.txt /", f"and not {wrong}")
    assert_fails(server, project, "RUN --network=none wget -q http://198.51.100.10/", "Network is unreachable")


@pytest.mark.manual
def test_a_failure_names_its_line_and_its_cause(server, project, import_image):
    import_image("node:22")
    for line, cause in {
        "RUN printf oops; exit 3": "failed: exit status 3\n  oops",
        'RUN ["absent"]': "Cannot start 'absent'",
        "COPY --chown=nobody-here a.txt /": "invalid username: 'nobody-here'",
        "COPY --from=node:22 /absent /": "'/absent' was not found",
        "ADD http://files.test/missing /": "Cannot download http://files.test/missing: HTTP Error 404",
    }.items():
        assert_fails(server, project, line, cause)


@pytest.mark.manual
def test_a_root_filesystem_a_repository_and_triggers_are_added(server, project, world, import_image, tmp_path):
    def git(*arguments):
        subprocess.run(["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@a.test", *arguments], check=True)

    def repository(request):
        path = project / ".git" / request.target.partition("?")[0].removeprefix("/repo.git/")
        return web.Reply(body=path.read_bytes()) if path.is_file() else web.Reply(404)

    for command in ("init -q", "add src", "commit -qm first", "tag v1", "update-server-info"):
        git(*command.split())
    world.pages["/repo.git/"] = repository
    import_image("node:22", OnBuild=["RUN touch /by-image"], Shell=["/bin/sh", "-ec"])
    (project / "root.tar").write_bytes(tar_of(root_like("own")))
    (project / "e2b.toml").unlink()
    dockerfile = """FROM node:22 AS triggered
FROM scratch AS parent
ADD root.tar /
ONBUILD COPY --chmod=u=rwx,go= a.txt /out/
FROM parent
COPY --from=triggered /by-image /out/
ADD http://files.test/repo.git#v1:src/nested /out/git
RUN --mount=type=cache,target=/cache find / -xdev -name '*.pyc' -delete; ls /.hullbox >/out/tools
RUN <<EOF
#!/bin/awk -f
BEGIN { print "by-awk" >>"/out/tools" }
EOF
USER 1000
WORKDIR /out/new
"""
    (project / "e2b.Dockerfile").write_text(dockerfile)
    done = server.cli("templates", "build", "made", project, "--memory-mib=512", "--json")
    assert "Building it as Docker would, because of line 2: steps cannot express several stages" in done.stderr
    facts = "echo $(id -un; pwd; stat -c %U .; cd ..; ls . git; stat -c %a a.txt; cat tools"
    facts += "; readlink /lib; ls -d /.hullbox*)"
    assert sh(server.create(templateID=json.loads(done.stdout)["template_id"]), facts) == (
        "own /out/new own .: a.txt by-image git new tools git: read.md 700 by-awk usr/lib /.hullbox"
    )
