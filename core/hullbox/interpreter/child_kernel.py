"""Jupyter kernels for JavaScript, TypeScript and bash, each around one child that keeps the state.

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
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

_READ_BYTES = 1024 * 1024
_INTERRUPTS_BEFORE_A_KILL = 5


class _Child:
    def __init__(self, command: list[str]) -> None:
        (theirs_in, self.requests), (self.replies, theirs_out) = os.pipe(), os.pipe()
        self.process = subprocess.Popen(
            [*command, str(theirs_in), str(theirs_out)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(theirs_in, theirs_out),
        )
        assert self.process.stdout
        assert self.process.stderr
        self.ended = os.pidfd_open(self.process.pid)
        self.streams = {self.process.stdout.fileno(): "stdout", self.process.stderr.fileno(): "stderr"}
        self.decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in self.streams}
        os.close(theirs_in)
        os.close(theirs_out)
        self._needed = os.eventfd(0)
        self._discarding: threading.Thread | None = None

    def output(self) -> Iterator[tuple[str, str]]:
        """What is there now, with the name of its stream."""
        for stream in select.select(list(self.streams), [], [], 0)[0]:
            if not (data := os.read(stream, _READ_BYTES)):
                del self.streams[stream]
            elif text := self.decoders[stream].decode(data):
                yield self.streams[stream], text

    def rest(self) -> None:
        """Between cells its output is dropped, or a background job would stall on a full pipe."""

        def discard() -> None:
            while self._needed not in select.select([self._needed, *self.streams], [], [])[0]:
                list(self.output())
            os.eventfd_read(self._needed)

        self._discarding = threading.Thread(target=discard, daemon=True)
        self._discarding.start()

    def rouse(self) -> None:
        if self._discarding:
            os.eventfd_write(self._needed, 1)
            self._discarding.join()

    def close(self) -> int:
        for descriptor in (self.requests, self.replies, self.ended, self._needed):
            os.close(descriptor)
        with self.process:
            self.process.kill()
        return self.process.returncode


class _ChildKernel(Kernel):  # type: ignore[misc]
    implementation, implementation_version, banner = "hullbox", "1", ""
    command: list[str]
    _child: _Child | None = None
    _sandbox_env: Any = None
    _interrupts = 0

    def request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], folder: Path) -> str:
        """What the child is to read."""
        return json.dumps({"code": code, "sandboxEnv": sandbox_env, "env": env})

    def do_execute(self, code: str, *options: object, **more: object) -> dict[str, Any]:
        self._interrupts = 0
        signal.signal(signal.SIGINT, self._interrupted)
        ours = self.get_parent()["metadata"]["hullbox"]
        if self._child is None:
            self._child, self._sandbox_env = _Child(self.command), None
        self._child.rouse()
        news = ours["sandbox_env"] if self._sandbox_env != ours["sandbox_env"] else {}
        self._sandbox_env = ours["sandbox_env"]
        with tempfile.TemporaryDirectory(dir=os.path.dirname(IPKernelApp.instance().connection_file)) as folder:
            (path := Path(folder, "request")).write_text(self.request(code, news, ours["env"], Path(folder)))
            with contextlib.suppress(BrokenPipeError):
                os.write(self._child.requests, bytes(path) + b"\n")
            reply = self._await_reply(self._child)
        if self._child:
            self._child.rest()
        if status := reply.get("status"):
            reply["error"] = {"ename": "ExitStatus", "evalue": str(status), "traceback": []}
        count = {"execution_count": self.execution_count}
        if "result" in reply:
            self.send_response(self.iopub_socket, "execute_result", count | {"data": reply["result"], "metadata": {}})
        if "error" in reply:
            self.send_response(self.iopub_socket, "error", reply["error"])
        return count | {"status": "error" if "error" in reply else "ok"} | dict(reply.get("error", {}))

    def _interrupted(self, *_: object) -> None:
        self._interrupts += 1
        if self._interrupts == _INTERRUPTS_BEFORE_A_KILL and self._child:
            self._child.process.kill()

    def _await_reply(self, child: _Child) -> dict[str, Any]:
        reply = b""
        while not reply.endswith(b"\n"):
            ready = select.select([child.replies, child.ended, *child.streams], [], [])[0]
            self._forward(child)
            if child.replies in ready and (more := os.read(child.replies, _READ_BYTES)):
                reply += more
            elif child.ended in ready or child.replies in ready:
                select.select([child.ended], [], [], 1)
                self._child = None
                cause = f"The {self.language} process ended with status {child.close()}. The next cell starts afresh."
                return {"error": {"ename": "KernelError", "evalue": cause, "traceback": []}}
        self._forward(child)
        return dict(json.loads(reply))

    def _forward(self, child: _Child) -> None:
        for name, text in child.output():
            self.send_response(self.iopub_socket, "stream", {"name": name, "text": text})


class _JavaScript(_ChildKernel):
    language = "javascript"
    language_info = {"name": language}  # noqa: RUF012
    command = ["/usr/bin/node", str(Path(__file__).with_name("javascript.js"))]  # noqa: RUF012


class _TypeScript(_JavaScript):
    language = "typescript"
    language_info = {"name": language}  # noqa: RUF012

    def request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], folder: Path) -> str:
        return json.dumps({"code": code, "sandboxEnv": sandbox_env, "env": env, "isTypeScript": True})


class _Bash(_ChildKernel):
    language = "bash"
    language_info = {"name": language}  # noqa: RUF012
    command = ["/bin/bash", "-l", "-c", Path(__file__).with_name("shell.bash").read_text(), "bash"]  # noqa: RUF012

    def request(self, code: str, sandbox_env: dict[str, str], env: dict[str, str], folder: Path) -> str:
        def assignments(variables: dict[str, str]) -> str:
            return " ".join(f"{n}={shlex.quote(v)}" for n, v in variables.items() if re.fullmatch(r"(?!\d)\w+", n))

        (folder / "cell").write_text(code.replace("\r\n", "\n"), errors="replace")
        renewal = f"RANDOM=$SRANDOM; export {assignments(sandbox_env)}\n" if sandbox_env else ""
        return f"{renewal}{assignments(env)} source {folder}/cell\n"


def main(language: str) -> None:
    kernels = {"javascript": _JavaScript, "typescript": _TypeScript, "bash": _Bash}
    IPKernelApp.launch_instance(kernel_class=kernels[language], capture_fd_output=False)
