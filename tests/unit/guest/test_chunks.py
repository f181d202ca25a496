"""One log of output serves both the readers of exact bytes and the readers of text, from any chunk on."""

import random
from itertools import pairwise

import pytest

from hullbox.guest.processes.output import make_chunk, read_chunk

CHANNEL = 2


def chunks_of(pieces):
    chunks, incomplete = [], b""
    for piece in [*pieces, b""]:
        chunk, incomplete = make_chunk(CHANNEL, incomplete, piece)
        chunks.append(chunk)
    return chunks


def cut(data, chance):
    cuts = sorted({0, len(data), *chance.sample(range(len(data)), len(data) // 2)})
    return [data[start:end] for start, end in pairwise(cuts)]


@pytest.mark.parametrize("seed", range(20))
def test_exact_readers_get_each_write_and_text_readers_get_the_same_bytes(seed):
    chance = random.Random(seed)
    pieces = cut(chance.randbytes(300) + b"\xf0\x9f", chance)
    chunks = chunks_of(pieces)
    assert [read_chunk(chunk, exact=True) for chunk in chunks] == [(CHANNEL, piece) for piece in [*pieces, b""]]
    assert b"".join(read_chunk(chunk, exact=False)[1] for chunk in chunks) == b"".join(pieces)


@pytest.mark.parametrize("seed", range(20))
def test_every_chunk_of_text_has_whole_characters_so_a_reader_can_resume_anywhere(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("aé€😀", k=100))
    chunks = chunks_of(cut(text.encode(), chance))
    assert "".join(read_chunk(chunk, exact=False)[1].decode() for chunk in chunks) == text
