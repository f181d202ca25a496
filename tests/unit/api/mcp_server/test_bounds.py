"""Text is bounded in the same way however it is divided, and a reply in process is streamed with back-pressure."""

import asyncio
import itertools

import httpx
from hypothesis import given
from hypothesis import strategies as st

from hullbox.mcp.in_process import InProcessTransport
from hullbox.mcp.text import Excerpt, split_lines, without_terminal_codes
from hullbox.tasks.background import BackgroundTasks


@given(st.lists(st.text(max_size=12)))
def test_an_excerpt_is_the_start_and_the_end_of_the_whole(pieces):
    excerpt = Excerpt(9)
    for piece in pieces:
        excerpt.add(piece)
    whole = "".join(pieces)
    cut = f"{whole[:3]}\n[... {len(whole) - 9} characters were cut here ...]\n{whole[-6:]}"
    assert str(excerpt) == (whole if len(whole) <= 9 else cut)


@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)))
def test_lines_are_the_same_wherever_the_chunks_end(chunks):
    async def stream():
        for chunk in chunks:
            yield chunk

    async def read():
        return [line async for line in split_lines(stream(), 4)]

    lines = b"".join(chunks).split(b"\n")[:-1]
    assert asyncio.run(read()) == [line if len(line) <= 4 else None for line in lines]


@given(st.text("\x1b[0;m\r\n\t\0\x9b\x7fä"))
def test_no_control_character_is_left_but_line_feeds_and_tabs(text):
    assert without_terminal_codes(text).replace("\n", "").replace("\t", "").isprintable()


async def test_an_endless_reply_waits_for_its_reader_and_learns_when_it_has_gone(clock):
    sent = []

    async def app(scope, receive, send):
        await receive()
        hang_up = asyncio.create_task(receive())
        await send({"type": "http.response.start", "status": 200})
        for number in itertools.takewhile(lambda _: not hang_up.done(), itertools.count()):
            await send({"type": "http.response.body", "body": b"%d" % number, "more_body": True})
            sent.append(number)
        sent.append(hang_up.result()["type"])

    async with (
        httpx.AsyncClient(transport=InProcessTransport(app, BackgroundTasks())) as http,
        http.stream("GET", "http://localhost/") as reply,
    ):
        chunks = reply.aiter_raw()
        assert [await anext(chunks), await anext(chunks)] == [b"0", b"1"]
        await clock.settle()
        assert sent == [0, 1]
    await clock.settle()
    assert sent[-1] == "http.disconnect"
