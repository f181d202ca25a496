"""Carries out a Dockerfile's operations in a VM, and brings it the files that they need."""

import io
import tarfile
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict

from hullbox.agent_client import docker_steps, scripts
from hullbox.agent_client.client import Agent
from hullbox.domain.dockerfile import operations as ops
from hullbox.domain.dockerfile.parsing import Origin
from hullbox.domain.errors import BuildError
from hullbox.engine.builds.layers import BuildJob
from hullbox.engine.templates.built_in import BASE
from hullbox.guest.protocol import DEFAULT_PATH

_CHECKOUT = "/var/tmp/checkout"
_CLONE = f"""
    set -e
    git init -q {_CHECKOUT} && cd {_CHECKOUT} && git remote add origin -- "$URL"
    git fetch -q --depth 1 -- origin "$REVISION" 2>/dev/null || git fetch -q -- origin "$REVISION"
    git checkout -q FETCH_HEAD && git submodule update -q --init --recursive
    case $(git rev-parse HEAD) in "$CHECKSUM"*) ;; *) echo "The commit is not $CHECKSUM"; exit 1 ;; esac
    [ "$KEEP_GIT_DIR" ] || find . -name .git -prune -exec rm -rf {{}} +
"""


class OperationRunner:
    """Runs one instruction's operations. `agent_of` gives the agent of a VM that holds another stage or an image."""

    def __init__(
        self, job: BuildJob, agent: Agent, upload: str, agent_of: Callable[[Origin], Awaitable[Agent]]
    ) -> None:
        self._job = job
        self._agent = agent
        self._upload = upload
        self._agent_of = agent_of

    async def run(self, operation: ops.Operation) -> None:
        match operation:
            case ops.MakeDirectory():
                await scripts.step(self._agent, "docker-workdir", path=operation.path, user=operation.user)
            case ops.CopyFiles():
                await self._copy(operation.source, operation.options)
            case ops.RunCommand():
                for slot, mount in enumerate(operation.mounts):
                    if mount.source:
                        await self._send("docker-receive", self._files(mount.source, False), slot=slot)
                await docker_steps.run(self._agent, operation, self._job.log.output)

    async def _copy(self, source: ops.Source, options: ops.CopyOptions) -> None:
        json_options = asdict(options)
        match source:
            case ops.Download():
                await self._step(
                    "docker-download", None, url=source.url, checksum=source.checksum, options=json_options
                )
            case ops.InlineFile():
                archive = docker_steps.pieces_of(_archive_of(source))
                await self._send("docker-copy", archive, patterns=[source.name], options=json_options)
            case ops.GitCheckout():
                await self._send(
                    "docker-copy", self._checkout(source), patterns=[source.directory], options=json_options
                )
            case _:
                files = self._files(source, options.keep_parents)
                await self._send("docker-copy", files, patterns=source.patterns, options=json_options)

    async def _send(self, step: str, archive: AsyncGenerator[bytes], **arguments: object) -> None:
        async with aclosing(archive):
            await self._step(step, archive, **arguments)

    async def _step(self, step: str, data: AsyncIterable[bytes] | None, **arguments: object) -> None:
        await scripts.step(self._agent, step, None, data, max_bytes=self._job.services.uploads.max_bytes, **arguments)

    async def _files(self, source: ops.ContextFiles | ops.StageFiles, recursive: bool) -> AsyncGenerator[bytes]:
        if isinstance(source, ops.StageFiles):
            agent = await self._agent_of(source.origin)
            async with aclosing(docker_steps.export(agent, source.patterns, recursive=recursive)) as pieces:
                async for piece in pieces:
                    yield piece
        elif self._upload:
            async for piece in self._job.services.uploads.read(self._job.template.team_id, self._upload):
                yield piece
        else:
            raise BuildError("It needs files from the build's context, and none were uploaded for it")

    async def _checkout(self, source: ops.GitCheckout) -> AsyncGenerator[bytes]:
        """Clone a repository in a VM of `base`, since the stage may have no git."""
        env = {"PATH": DEFAULT_PATH, "URL": source.url, "REVISION": source.revision or "HEAD"}
        env |= {"CHECKSUM": source.checksum, "KEEP_GIT_DIR": "yes" if source.keep_git_dir else ""}
        disk = await self._job.disk_from_template(BASE)
        try:
            agent = await disk.agent()
            await docker_steps.run(agent, ops.RunCommand(("sh", "-c", _CLONE), env, "0", "/"), self._job.log.output)
            async with aclosing(
                docker_steps.export(agent, [source.directory], recursive=False, root=_CHECKOUT)
            ) as pieces:
                async for piece in pieces:
                    yield piece
        finally:
            await disk.stop()


def _archive_of(file: ops.InlineFile) -> bytes:
    content = file.content.encode()
    packed = io.BytesIO()
    member = tarfile.TarInfo(file.name)
    member.size = len(content)
    member.mode = 0o644
    member.mtime = int(time.time())
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
