"""Runs host programs on untrusted input: with a uid of their own, one folder to write in, and no way out."""

import asyncio
import fcntl
import os
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import BuildError, NoCapacityError, TooLargeError
from hullbox.host import files, programs
from hullbox.tasks.background import readable
from hullbox.worker.vm.network import Namespace

Say = Callable[[str], Awaitable[None]]

WORK_PREFIX = "work-"
_LOOK_SECONDS = 0.25
_MAX_LINE_BYTES = 2000
_QUOTED_LINES = 3
_BIND_AND_RUN = 'mount --bind "$1" /tmp && cd /tmp && shift && exec "$@"'


class Confinement:
    """To its programs the folder is /tmp."""

    def __init__(self, settings: Settings, folder: Path, namespace: Namespace) -> None:
        self.folder = folder
        self.namespace = namespace
        self.max_bytes = settings.build_max_archive_mib * files.MIB
        self._spare_bytes = settings.min_free_disk_mib * files.MIB

    def put(self, name: str, content: bytes) -> str:
        """Returns the path that programs see."""
        path = self.folder / name
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(content)
        return f"/tmp/{name}"

    async def run(
        self,
        *command: str,
        env: Mapping[str, str] | None = None,
        say: Say | None = None,
        stdin: IO[bytes] | None = None,
    ) -> None:
        """The caller bounds its time. A failure quotes the program's last lines."""
        uid, dying = self.namespace.uid, ("--pdeathsig", "KILL")
        argv = [
            *("setpriv", *dying, "unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", _BIND_AND_RUN, "sh", str(self.folder), "prlimit", f"--fsize={self.max_bytes + files.MIB}"),
            *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs", *dying, *command),
        ]
        places = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), "/tmp")
        with self.namespace.entered():
            process = subprocess.Popen(  # noqa: ASYNC220
                argv,
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PATH": programs.search_path(), "LC_ALL": "C", **places, **(env or {})},
                start_new_session=True,
            )
        assert process.stdout
        try:
            last = await self._follow(process.stdout, say)
        except BaseException:
            process.kill()
            raise
        finally:
            process.stdout.close()
            await asyncio.to_thread(process.wait)
        if process.returncode and re.search("file too large|size limit exceeded", " ".join(last), re.IGNORECASE):
            raise self._too_large()
        if process.returncode:
            raise BuildError(" ".join(last) or f"{command[0]} ended with status {process.returncode}")

    def _too_large(self) -> TooLargeError:
        limit = f"the limit of {self.max_bytes // files.MIB} MiB"
        return TooLargeError(f"The image expands past {limit}. HULLBOX_BUILD_MAX_ARCHIVE_MIB on the server sets it.")

    async def _follow(self, output: IO[bytes], say: Say | None) -> deque[str]:
        last: deque[str] = deque(maxlen=_QUOTED_LINES)
        rest, data = b"", b"-"
        while data:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(output), _LOOK_SECONDS)
                data = os.read(output.fileno(), 64 * 1024)
                *lines, rest = (rest[:_MAX_LINE_BYTES] + (data or b"\n")).split(b"\n")
                for line in filter(None, lines):
                    last.append("".join(filter(str.isprintable, line[:_MAX_LINE_BYTES].decode(errors="replace"))))
                    if say:
                        await say(last[-1])
            await asyncio.to_thread(self._check_space)
        return last

    def _check_space(self) -> None:
        """An archive may be there beside what comes of it, so each is counted alone."""
        for top in self.folder.iterdir():
            with suppress(FileNotFoundError):  # Its files come and go.
                below = [] if top.is_symlink() else [Path(at, name) for at, _, names in os.walk(top) for name in names]
                if sum(path.lstat().st_size for path in (top, *below)) > self.max_bytes:
                    raise self._too_large()
        if files.free_bytes(self.folder) < self._spare_bytes:
            raise NoCapacityError("The server's disk has no room for the image. Free some space.")


@asynccontextmanager
async def confined(settings: Settings) -> AsyncIterator[Confinement]:
    """The folder is locked while it is in use, which tells it from one that a crash left."""
    (images := Layout(settings.data_dir).images).mkdir(0o700, exist_ok=True)
    async with AsyncExitStack() as undo:
        folder = Path(tempfile.mkdtemp(prefix=WORK_PREFIX, dir=images))
        undo.callback(os.close, lock := os.open(folder, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX)
        undo.push_async_callback(asyncio.to_thread, files.remove_tree, folder)
        undo.callback((namespace := await asyncio.to_thread(Namespace.create)).close)
        os.chown(folder, namespace.uid, namespace.uid)
        yield Confinement(settings, folder, namespace)
