"""Runs host programs on untrusted input: with a uid of their own, one directory to write in, and no network."""

import asyncio
import fcntl
import os
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, NoCapacityError, TooLargeError
from hullbox.host import files, programs
from hullbox.tasks.background import readable
from hullbox.worker.vm.network import Namespace

LineHandler = Callable[[str], Awaitable[None]]
"""This is called with each line of a program's output, or of a report of progress."""

WORK_PREFIX = "work-"
"""A directory of images whose name starts with this is temporary."""
_SPACE_CHECK_SECONDS = 0.25
_READ_BYTES = 64 * 1024
_MAX_LINE_BYTES = 2000
_QUOTED_LINES = 3
# skopeo has no option to ignore the host's drop-in files about registries, so their directory is hidden.
_BIND_AND_RUN = """
    set -e
    [ ! -d /etc/containers/registries.conf.d ] || mount -t tmpfs -o ro none /etc/containers/registries.conf.d
    mount --bind "$1" /tmp
    cd /tmp
    shift
    exec "$@"
"""


class Confinement:
    """Runs programs in namespaces of their own. They see `directory` as /tmp, and may write only so much there."""

    def __init__(self, settings: Settings, directory: Path, namespace: Namespace) -> None:
        self.directory = directory
        self.namespace = namespace
        self._max_bytes = settings.build_max_archive_mib * files.MIB
        self._min_free_bytes = settings.min_free_disk_mib * files.MIB

    def write_file(self, name: str, content: bytes) -> str:
        """Write a file for the programs to read, and return the path at which they see it."""
        path = self.directory / name
        # A program may have left a link under this name, and root must not write through it.
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(content)
        return f"/tmp/{name}"

    async def run(
        self,
        *command: str,
        env: Mapping[str, str] | None = None,
        on_line: LineHandler | None = None,
        stdin: IO[bytes] | None = None,
    ) -> None:
        """Run a program to its end. The caller bounds its time. A failure quotes the program's last lines."""
        argv = self._confine(command)
        directory_variables = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), "/tmp")
        with self.namespace.entered():
            process = subprocess.Popen(  # noqa: ASYNC220
                argv,
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PATH": programs.search_path(), "LC_ALL": "C", **directory_variables, **(env or {})},
                start_new_session=True,
            )
        assert process.stdout
        try:
            last_lines = await self._follow_output(process.stdout, on_line)
        except BaseException:
            process.kill()
            raise
        finally:
            process.stdout.close()
            await asyncio.to_thread(process.wait)
        if process.returncode != 0:
            output = " ".join(last_lines)
            if re.search("file too large|size limit exceeded", output, re.IGNORECASE):
                raise self._too_large_error()
            raise BuildError(output or f"{command[0]} ended with status {process.returncode}")

    def _confine(self, command: Sequence[str]) -> list[str]:
        """Put the command behind a chain of programs, each of which adds one restriction and runs the next."""
        uid = self.namespace.uid
        die_with_parent = ["setpriv", "--pdeathsig", "KILL"]
        new_namespaces = ["unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        mount_tmp = ["sh", "-c", _BIND_AND_RUN, "sh", str(self.directory)]
        limit_file_size = ["prlimit", f"--fsize={self._max_bytes + files.MIB}"]
        drop_root = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs"]
        drop_root += ["--pdeathsig", "KILL"]  # A change of uid clears that signal.
        return [*die_with_parent, *new_namespaces, *mount_tmp, *limit_file_size, *drop_root, *command]

    async def _follow_output(self, output: IO[bytes], on_line: LineHandler | None) -> deque[str]:
        """Read the output to its end and return its last lines. Meanwhile, keep checking the space that is used."""
        last_lines: deque[str] = deque(maxlen=_QUOTED_LINES)
        unfinished_line = b""
        has_ended = False
        while not has_ended:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(output), _SPACE_CHECK_SECONDS)
                data = os.read(output.fileno(), _READ_BYTES)
                if not data:
                    has_ended = True
                    data = b"\n"  # This completes the last line.
                *lines, unfinished_line = (unfinished_line[:_MAX_LINE_BYTES] + data).split(b"\n")
                for line in filter(None, lines):
                    text = _printable(line[:_MAX_LINE_BYTES])
                    last_lines.append(text)
                    if on_line:
                        await on_line(text)
            await asyncio.to_thread(self._check_space)
        return last_lines

    def _check_space(self) -> None:
        # An archive may be there beside what is unpacked from it, so the limit holds for each entry on its own.
        for entry in self.directory.iterdir():
            with suppress(FileNotFoundError):  # The program's files come and go.
                if _tree_bytes(entry) > self._max_bytes:
                    raise self._too_large_error()
        if files.free_bytes(self.directory) < self._min_free_bytes:
            raise NoCapacityError("The server's disk has no room for the image. Free some space.")

    def _too_large_error(self) -> TooLargeError:
        limit = f"the limit of {self._max_bytes // files.MIB} MiB"
        return TooLargeError(f"The image expands past {limit}. HULLBOX_BUILD_MAX_ARCHIVE_MIB on the server sets it.")


@asynccontextmanager
async def open_confinement(settings: Settings) -> AsyncIterator[Confinement]:
    """Provide a confinement with a new directory, and delete that afterwards.

    The directory is locked while it is in use, which tells it from one that a crash has left.
    """
    images_directory = Layout(settings.data_dir).images
    images_directory.mkdir(0o700, exist_ok=True)
    async with AsyncExitStack() as undo:
        directory = Path(tempfile.mkdtemp(prefix=WORK_PREFIX, dir=images_directory))
        lock = os.open(directory, os.O_RDONLY)
        undo.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)
        undo.push_async_callback(asyncio.to_thread, files.remove_tree, directory)
        namespace = await asyncio.to_thread(Namespace.create)
        undo.callback(namespace.close)
        os.chown(directory, namespace.uid, namespace.uid)
        yield Confinement(settings, directory, namespace)


def _printable(line: bytes) -> str:
    return "".join(filter(str.isprintable, line.decode(errors="replace")))


def _tree_bytes(root: Path) -> int:
    """Add up the lengths of an entry and of the files under it, without following any link."""
    paths = [root]
    if not root.is_symlink():
        for directory, _, names in os.walk(root):
            paths += [Path(directory, name) for name in names]
    return sum(path.lstat().st_size for path in paths)
