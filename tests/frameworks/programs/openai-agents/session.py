"""Uses a sandbox session of the OpenAI Agents SDK as an agent's tools do, and prints what it saw as JSON."""

import asyncio
import io
import json
import sys
from pathlib import Path

from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest
from agents.sandbox.entries import File

client = E2BSandboxClient()


async def new_session(**options):
    manifest = Manifest(entries={"given.txt": File(content=b"given\n")})
    return await client.create(manifest=manifest, options=E2BSandboxClientOptions("e2b", timeout=600, **options))


async def output_of(session, command):
    return (await session.exec(command)).stdout.decode()


async def short():
    async with await new_session() as session:
        await session.write(Path("written.txt"), io.BytesIO(b"written\n"))
        ran = await session.exec("cat given.txt written.txt >both.txt; pwd; exit 3")
        both = await session.read(Path("both.txt"))
        return {"command": [ran.stdout.decode(), ran.exit_code], "both": both.read().decode()}


async def terminal():
    async with await new_session() as session:
        update = await session.pty_exec_start("read -r word; echo =$word=; exit", tty=True, yield_time_s=1)
        session_id, shown, typed = update.process_id, b"", "typed\n"
        async with asyncio.timeout(120):
            while b"=typed=" not in shown:
                update = await session.pty_write_stdin(session_id=session_id, chars=typed, yield_time_s=1)
                shown, typed = shown + update.output, ""
        return shown.decode()


async def pause_and_resume():
    async with await new_session(pause_on_exit=True) as session:
        await session.exec("echo kept >/dev/shm/note")
    async with await client.resume(session.state) as resumed:
        return await output_of(resumed, "cat /dev/shm/note")


async def move_workspace(persistence):
    async with await new_session(workspace_persistence=persistence) as source:
        await source.exec("echo moved >note")
        saved = await source.persist_workspace()
    async with await new_session(workspace_persistence=persistence) as target:
        await target.hydrate_workspace(saved)
        return await output_of(target, "cat note")


cases = {"short": short, "terminal": terminal, "pause": pause_and_resume, "move": move_workspace}
print(json.dumps(asyncio.run(cases[sys.argv[1]](*sys.argv[2:]))))
