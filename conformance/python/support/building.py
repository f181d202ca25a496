"""One template that a run's cases share, since each build takes a boot."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import e2b

from support.target import own_name

ODD_NAMES = ("with space.txt", "ünï 日本.txt", "quote'\"$(x).txt", "-dash", "x" * 200)
SMALL = {"cpu_count": 2, "memory_mb": 512}


@functools.cache
def _context() -> Path:
    folder = Path(tempfile.mkdtemp())
    (folder / "tree/inner").mkdir(parents=True)
    for name in (*ODD_NAMES, "inner/deep"):
        (folder / "tree" / name).write_text(name)
    (folder / "tree/link").symlink_to("/etc/hostname")
    (folder / "tree/alias").symlink_to("inner")
    (folder / "one.sh").write_text("echo one")
    return folder


def recipe(last_step: str):
    return (
        e2b.Template(file_context_path=_context())
        .from_base_image()
        .run_cmd("head -c 16 /dev/urandom | base64 | tee /tmp/first; whoami >/tmp/who")
        .set_envs({"GREETING": "hello $USER", "PATH": "/opt/tools:$PATH"})
        .set_user("builder")
        .set_workdir("/srv")
        .set_workdir("app")
        .copy("tree", "files")
        .copy("*.sh", "/opt/tools/", mode=0o755, user="root")
        .run_cmd("id -un >/tmp/override", user="root")
        .run_cmd(last_step)
        .set_start_cmd("echo $GREETING >/dev/shm/up; exec sleep 100000", e2b.wait_for_file("/dev/shm/up"))
    )


@dataclass
class Built:
    name: str
    info: object
    lines: list[str]


@functools.cache
def shared() -> Built:
    name, lines = own_name(), []
    info = e2b.Template.build(
        recipe("echo $GREETING from $PWD | tee last"), name, on_build_logs=lambda e: lines.append(e.message), **SMALL
    )
    return Built(name, info, lines)
