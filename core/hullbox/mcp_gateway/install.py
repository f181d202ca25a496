"""Installs a server's packages or clones its repository, each into a directory of its own.

A step leaves a mark when it has finished, so it runs once, and an interrupted one starts afresh. Everything blocks.
"""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from hullbox.mcp_gateway import paths
from hullbox.mcp_gateway.config import Source

STEP_TIMEOUT_SECONDS = 1800
MAX_LINE_BYTES = 2000

LineHandler = Callable[[str], None]


class InstallError(Exception):
    """Says which step of an installation failed."""


def directory_of(source: Source) -> Path:
    """Return where the source is installed. For a repository, this is the root of its files."""
    if source.repository:
        return paths.INSTALLED / "github" / source.repository
    return paths.INSTALLED / _digest(source.npm, source.pypi)


def program_directories(source: Source) -> list[Path]:
    """Return the directories that have the programs of the source's packages."""
    directory = directory_of(source)
    with_npm = [directory / "node_modules/.bin"] if source.npm else []
    return with_npm + ([directory / "venv/bin"] if source.pypi else [])


def install(source: Source, env: dict[str, str], on_line: LineHandler) -> None:
    """Do whatever the source still needs, with these variables, and pass on the output."""
    directory = directory_of(source)
    steps = _download_steps(source, directory)
    downloaded = _mark("downloaded", directory)
    installed = _mark("installed", directory, source.install_command)
    if steps and not (downloaded.exists() and directory.exists()):
        shutil.rmtree(directory, ignore_errors=True)
        installed.unlink(missing_ok=True)
        directory.mkdir(parents=True)
        for title, command in steps:
            _run(title, command, directory, env, on_line)
        downloaded.touch()
    if source.install_command and not installed.exists():
        _run("installCmd", ["/bin/bash", "-c", source.install_command], directory, env, on_line)
        installed.touch()


def _download_steps(source: Source, directory: Path) -> list[tuple[str, list[str]]]:
    steps = []
    if source.repository:
        url = f"https://github.com/{source.repository}"
        steps.append((f"git clone {url}", ["git", "clone", "--depth=1", "--recurse-submodules", url, "."]))
    if source.npm:
        options = ["--no-audit", "--no-fund", "--no-update-notifier", f"--prefix={directory}"]
        steps.append(("npm install", ["npm", "install", *options, "--", *source.npm]))
    if source.pypi:
        pip = [paths.SYSTEM_PYTHON, "-m", "pip", "--python", "venv/bin/python", "--disable-pip-version-check"]
        steps.append(("python -m venv", [paths.SYSTEM_PYTHON, "-m", "venv", "--without-pip", "venv"]))
        steps.append(("pip install", [*pip, "install", "--no-cache-dir", "--no-input", "--", *source.pypi]))
    return steps


def _run(title: str, command: list[str], directory: Path, env: dict[str, str], on_line: LineHandler) -> None:
    on_line(f"Running {title}")
    with subprocess.Popen(
        command,
        cwd=directory,
        env=env | {"GIT_TERMINAL_PROMPT": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout
        # A command may leave a daemon that holds the pipe, so its end is not the end of its output.
        reader = start_reading(os.dup(process.stdout.fileno()), on_line)
        try:
            status = process.wait(STEP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise InstallError(f"{title} did not finish in {STEP_TIMEOUT_SECONDS} s") from None
    reader.join(timeout=1)
    if status:
        raise InstallError(f"{title} ended with status {status}")


def start_reading(descriptor: int, on_line: LineHandler) -> threading.Thread:
    """Pass on the lines of a pipe from a new thread, which closes the descriptor at their end."""

    def read() -> None:
        with open(descriptor, "rb") as pipe:
            while line := pipe.readline(MAX_LINE_BYTES):
                if text := line.decode(errors="replace").rstrip():
                    on_line(text)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return thread


def _mark(*step: object) -> Path:
    return paths.INSTALLED / f".{_digest(*map(str, step))}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
