"""Calls the sandbox backend of Deep Agents as an agent's tools do, and prints what it saw as JSON."""

import asyncio
import json
import sys

import e2b
from langchain_e2b import AsyncE2BSandbox, E2BSandbox

NOTE = "/home/user/work/note.txt"


def short():
    with e2b.Sandbox.create() as sandbox:
        backend = E2BSandbox(sandbox=sandbox)
        backend.upload_files([(NOTE, b"one\n")])
        ran = backend.execute("echo two | tee -a work/note.txt; exit 3")
        note, missing, folder = backend.download_files([NOTE, "/missing", "/home"])
        return {
            "command": [ran.output, ran.exit_code],
            "note": note.content.decode(),
            "errors": [missing.error, folder.error],
        }


async def file_tools():
    async with await e2b.AsyncSandbox.create() as sandbox:
        backend = AsyncE2BSandbox(sandbox=sandbox)
        await backend.awrite(NOTE, "héllo\nworld\n")
        return {
            "second write is refused": (await backend.awrite(NOTE, "again")).error is not None,
            "edits": (await backend.aedit(NOTE, "world", "there")).occurrences,
            "read": (await backend.aread(NOTE)).file_data["content"].strip(),
            "ls": [entry["path"] for entry in (await backend.als("/home/user/work")).entries],
            "glob": [entry["path"] for entry in (await backend.aglob("*.txt", "/home/user/work")).matches],
            "grep": [match["line"] for match in (await backend.agrep("there", "/home/user/work")).matches],
            "timeout": (await backend.aexecute("sleep 600", timeout=2)).exit_code,
        }


print(json.dumps(short() if sys.argv[1] == "short" else asyncio.run(file_tools())))
