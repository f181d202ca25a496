"""The file tools return a file's text unchanged, in parts of a bounded size. The guest's real code serves the files."""

import base64
import random
import re

import pytest

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.mcp.images import MAX_IMAGE_BYTES
from tests.harness.local_agent import LocalAgent

NEXT_PART = re.compile(r"\[These are lines \d+ to \d+\. For more, pass start_line=(\d+)\.\]$")


@pytest.fixture
def file(installation, sandbox, clock, monkeypatch, tmp_path):
    """This gives the arguments that name `tmp_path / "a"`. The sandbox's files are this machine's."""
    monkeypatch.setattr(installation.engine.guests, "agent", lambda *_, **__: Agent(Dialer(LocalAgent().socket)))
    with clock.standing_still():
        yield {"sandbox": sandbox, "path": str(tmp_path / "a")}


async def test_text_is_written_and_read_unchanged(assistant, file, tmp_path):
    path = tmp_path / "new dir" / "ä?&#%,.txt"
    content = "one\r\n\ttwo \x1b[0m 😀\u2028no line end"
    named = file | {"path": str(path)}
    assert await assistant.call("write_file", content=content, **named) == f'Wrote 33 bytes to "{path}".'
    assert path.read_bytes() == content.encode()
    assert await assistant.call("read_file", **named) == content


@pytest.mark.parametrize("seed", range(6))
async def test_the_parts_of_a_file_add_up_to_the_file(assistant, file, tmp_path, seed):
    rng = random.Random(seed)
    lines = [rng.choice("aä😀") * rng.choice([0, 1, 80, 5000, 23_999]) for _ in range(rng.randrange(2, 30))]
    content = "\n".join(["first", *lines]) + rng.choice(["", "\n"])
    (tmp_path / "a").write_text(content)
    parts, start_line = [], 1
    while True:
        text = await assistant.call("read_file", start_line=start_line, max_lines=rng.choice([None, 1, 3]), **file)
        parts.append(NEXT_PART.sub("", text))
        if not (note := NEXT_PART.search(text)):
            break
        start_line = int(note[1])
    assert "".join(parts) == content
    assert max(map(len, parts)) <= 24_000


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        (b"", {}, "[The file is empty.]"),
        (b"a\n", {"start_line": 2}, "[The file has no line 2.]"),
        (b"a\n", {"start_line": 10**30}, f"[The file has no line {10**30}.]"),
        (b"a\nb\n", {"max_lines": 2}, "a\nb\n"),
        (b"a\nb\nc", {"start_line": 2, "max_lines": 1}, "b\n[These are lines 2 to 2. For more, pass start_line=3.]"),
        (b"\xff\n", {}, "\ufffd\n"),
        (b"line\n" * 300_000 + b"last", {"start_line": 300_001}, "last"),
    ],
    ids=range(7),
)
async def test_the_edges_of_a_file(assistant, file, tmp_path, content, arguments, expected):
    (tmp_path / "a").write_bytes(content)
    assert await assistant.call("read_file", **file, **arguments) == expected


async def test_a_very_long_line_is_cut(assistant, file, tmp_path):
    (tmp_path / "a").write_text("x" * 3_000_000)
    start, note = (await assistant.call("read_file", **file)).split("\n")
    assert (start, note.startswith("[Line 1 was cut after 24000 characters.")) == ("x" * 24_000, True)


async def test_an_image_is_shown_and_other_bytes_are_refused(assistant, file, tmp_path):
    jpeg = b"\xff\xd8\xff".ljust(MAX_IMAGE_BYTES, b"\0")
    (tmp_path / "a").write_bytes(jpeg)
    _, image = (await assistant.result("read_file", **file)).content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/jpeg", jpeg)
    (tmp_path / "a").write_bytes(jpeg + b"\0")
    assert "Make a smaller copy" in await assistant.error("read_file", **file)
    (tmp_path / "a").write_bytes(b"\x7fELF\0")
    assert "The file is not text" in await assistant.error("read_file", **file)


async def test_a_missing_file_and_a_directory_say_how_to_look_around(assistant, file, tmp_path):
    for path in (tmp_path / "a", tmp_path):
        error = await assistant.error("read_file", **file | {"path": str(path)})
        assert (str(path) in error, error.endswith("run `ls -la` with run_command.")) == (True, True)
