"""Implements the Jupyter kernels for JavaScript, TypeScript and bash, each around one child that keeps the state.

The child reads the path of a request from one pipe, and when it is done writes a line of JSON to another, with
`result` or `error` if it has one. An interrupt goes to the whole process group, and is the child's to act on.
"""

import codecs
import contextlib
import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

_READ_BYTES = 1024 * 1024
_INTERRUPTS_BEFORE_A_KILL = 5
_EXIT_WAIT_SECONDS = 1
_DISCARD_RETRY_SECONDS = 1


class _Child:
    """Owns the process that runs the cells, and the pipes to it."""

    def __init__(self, command: list[str]) -> None:
        child_requests, self.requests = os.pipe()
        self.replies, child_replies = os.pipe()
        self.process = subprocess.Popen(
            [*command, str(child_requests), str(child_replies)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(child_requests, child_replies),
        )
        assert self.process.stdout
        assert self.process.stderr
        self.pidfd = os.pidfd_open(self.process.pid)
        """This descriptor becomes readable when the process has ended."""
        self.streams = {self.process.stdout.fileno(): "stdout", self.process.stderr.fileno(): "stderr"}
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in self.streams}
        os.close(child_requests)
        os.close(child_replies)
        self._stop_event = os.eventfd(0)
        self._discard_thread: threading.Thread | None = None

    def read_output(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the text of each stream that has output. This does not block."""
        for stream in _wait_readable(list(self.streams), timeout_seconds=0):
            data = os.read(stream, _READ_BYTES)
            if not data:
                del self.streams[stream]
                continue
            text = self._decoders[stream].decode(data)
            if text:
                yield self.streams[stream], text

    def start_discarding_output(self) -> None:
        """Drop the output between cells on a thread, or a background job would stall on a full pipe."""
        self._discard_thread = threading.Thread(target=self._discard_until_stopped, daemon=True)
        self._discard_thread.start()

    def stop_discarding_output(self) -> None:
        if self._discard_thread:
            os.eventfd_write(self._stop_event, 1)
            self._discard_thread.join()
            self._discard_thread = None
            os.eventfd_read(self._stop_event)

    def close(self) -> int:
        """End the process, and return its exit status."""
        for descriptor in (self.requests, self.replies, self.pidfd, self._stop_event):
            os.close(descriptor)
        with self.process:
            self.process.kill()
        return self.process.returncode

    def _discard_until_stopped(self) -> None:
        has_reported_failure = False
        while self._stop_event not in _wait_readable([self._stop_event, *self.streams]):
            try:
                list(self.read_output())
            except Exception:
                if not has_reported_failure:
                    # The kernel sends `sys.stderr` to its client. The original stream is the server's log.
                    traceback.print_exc(file=sys.__stderr__)
                    has_reported_failure = True
                time.sleep(_DISCARD_RETRY_SECONDS)


def _wait_readable(descriptors: list[int], timeout_seconds: float | None = None) -> list[int]:
    readable, _, _ = select.select(descriptors, [], [], timeout_seconds)
    return readable


class _ChildKernel(Kernel):  # type: ignore[misc]
    """Passes each cell to the child, which it starts at the first cell and again after it has died."""

    implementation = "hullbox"
    implementation_version = "1"
    banner = ""
    command: list[str]
    _child: _Child | None = None
    _sandbox_env: dict[str, str] | None = None
    """The child has been given these variables of the sandbox."""
    _interrupts = 0

    def encode_request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], directory: Path) -> str:
        """Return what the child is to read. Other files may go into `directory`, which lasts as long as the cell."""
        return json.dumps({"code": code, "sandboxEnv": sandbox_env, "env": env})

    def do_execute(self, code: str, *options: object, **named_options: object) -> dict[str, Any]:
        self._interrupts = 0
        signal.signal(signal.SIGINT, self._on_interrupt)
        reply = self._run_in_child(code, self.get_parent()["metadata"]["hullbox"])
        if reply.get("status"):
            reply["error"] = {"ename": "ExitStatus", "evalue": str(reply["status"]), "traceback": []}

        count = {"execution_count": self.execution_count}
        if "result" in reply:
            self.send_response(self.iopub_socket, "execute_result", count | {"data": reply["result"], "metadata": {}})
        if "error" in reply:
            self.send_response(self.iopub_socket, "error", reply["error"])
            return count | {"status": "error"} | dict(reply["error"])
        return count | {"status": "ok"}

    def _run_in_child(self, code: str, metadata: dict[str, Any]) -> dict[str, Any]:
        """Run one cell, and return the child's reply. `metadata` is what `context.Context` sends with a cell."""
        if self._child is None:
            self._child = _Child(self.command)
            self._sandbox_env = None
        self._child.stop_discarding_output()
        new_sandbox_env = metadata["sandbox_env"] if metadata["sandbox_env"] != self._sandbox_env else {}
        self._sandbox_env = metadata["sandbox_env"]

        runtime_directory = os.path.dirname(IPKernelApp.instance().connection_file)
        with tempfile.TemporaryDirectory(dir=runtime_directory) as directory:
            request_path = Path(directory, "request")
            request_path.write_text(self.encode_request(code, new_sandbox_env, metadata["env"], Path(directory)))
            with contextlib.suppress(BrokenPipeError):
                os.write(self._child.requests, bytes(request_path) + b"\n")
            reply = self._await_reply(self._child)
        if self._child:
            self._child.start_discarding_output()
        return reply

    def _on_interrupt(self, *_: object) -> None:
        self._interrupts += 1
        if self._interrupts == _INTERRUPTS_BEFORE_A_KILL and self._child:
            self._child.process.kill()

    def _await_reply(self, child: _Child) -> dict[str, Any]:
        """Forward the child's output until it replies. If it ends first, return an error in place of its reply."""
        reply = b""
        while not reply.endswith(b"\n"):
            ready = _wait_readable([child.replies, child.pidfd, *child.streams])
            self._forward_output(child)
            piece = os.read(child.replies, _READ_BYTES) if child.replies in ready else b""
            if piece:
                reply += piece
            elif child.pidfd in ready or child.replies in ready:
                _wait_readable([child.pidfd], _EXIT_WAIT_SECONDS)
                self._child = None
                status = child.close()
                cause = f"The {self.language} process ended with status {status}. The next cell starts afresh."
                return {"error": {"ename": "KernelError", "evalue": cause, "traceback": []}}
        self._forward_output(child)
        return dict(json.loads(reply))

    def _forward_output(self, child: _Child) -> None:
        for name, text in child.read_output():
            self.send_response(self.iopub_socket, "stream", {"name": name, "text": text})


class _JavaScript(_ChildKernel):
    language = "javascript"
    language_info = {"name": language}  # noqa: RUF012
    command = ["/usr/bin/node", str(Path(__file__).with_name("javascript.js"))]  # noqa: RUF012


class _TypeScript(_JavaScript):
    language = "typescript"
    language_info = {"name": language}  # noqa: RUF012

    def encode_request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], directory: Path) -> str:
        return json.dumps({"code": code, "sandboxEnv": sandbox_env, "env": env, "isTypeScript": True})


class _Bash(_ChildKernel):
    language = "bash"
    language_info = {"name": language}  # noqa: RUF012
    command = ["/bin/bash", "-l", "-c", Path(__file__).with_name("shell.bash").read_text(), "bash"]  # noqa: RUF012

    def encode_request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], directory: Path) -> str:
        (directory / "cell").write_text(code.replace("\r\n", "\n"), errors="replace")
        # New variables mean a new sandbox, which must not repeat the random numbers of the one that it was copied from.
        preamble = f"RANDOM=$SRANDOM; export {_shell_assignments(sandbox_env)}\n" if sandbox_env else ""
        return f"{preamble}{_shell_assignments(env)} source {directory}/cell\n"


def _shell_assignments(variables: dict[str, str]) -> str:
    """Return `NAME=value` for each variable whose name a shell accepts."""
    return " ".join(
        f"{name}={shlex.quote(value)}" for name, value in variables.items() if re.fullmatch(r"(?!\d)\w+", name)
    )


def main(language: str) -> None:
    kernels = {"javascript": _JavaScript, "typescript": _TypeScript, "bash": _Bash}
    IPKernelApp.launch_instance(kernel_class=kernels[language], capture_fd_output=False)
