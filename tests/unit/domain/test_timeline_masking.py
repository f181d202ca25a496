"""Excerpts keep both ends of a stream, and no known secret survives in them."""

import base64
import json
import random
import re
import string
import tracemalloc

import pytest

from hullbox.domain.timeline.excerpt import SHOWN_BYTES, Excerpt, masked_text
from hullbox.domain.timeline.masking import MAX_PATTERN_BYTES, Masker, secrets_in_env

SECRET = "sk-live/0123456789+abcdef"


def excerpt_of(*chunks, masker=None):
    """None stands for a gap."""
    excerpt = Excerpt()
    for chunk in chunks:
        excerpt.skip() if chunk is None else excerpt.append(chunk)
    return excerpt.masked(masker or Masker([("key", SECRET)]))


def split(data, generator):
    cuts = sorted(generator.randrange(len(data) + 1) for _ in range(generator.randrange(30)))
    return [data[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@pytest.mark.parametrize("seed", range(60))
def test_an_excerpt_has_both_ends_and_counts_the_rest_however_the_stream_was_split(seed):
    generator = random.Random(seed)
    length = generator.choice([0, 1, 2, 2, 2.5, 3, 10]) * SHOWN_BYTES + generator.randrange(3)
    text = "".join(generator.choices("ab \né€😀" if seed % 2 else "ab \n", k=int(length)))
    data = text.encode()
    excerpt = excerpt_of(*split(data, generator))
    assert excerpt == excerpt_of(data)
    assert (text.startswith(excerpt["start"]), text.endswith(excerpt["end"])) == (True, True)
    assert len((excerpt["start"] + excerpt["end"]).encode()) + excerpt["omitted_bytes"] == len(data)
    assert len(data) - excerpt["omitted_bytes"] >= min(len(data), 2 * SHOWN_BYTES - 6)
    assert len(data) - excerpt["omitted_bytes"] <= 2 * SHOWN_BYTES


@pytest.mark.parametrize("seed", range(60))
def test_no_part_of_a_secret_is_left_wherever_the_chunks_and_the_cuts_fall(seed):
    generator = random.Random(seed)
    length = generator.choice([6, 40, MAX_PATTERN_BYTES, MAX_PATTERN_BYTES + 1, 3000, 20_000])
    secret = "".join(generator.choices(string.ascii_uppercase, k=length))
    before, after = (b"." * max(SHOWN_BYTES - generator.randrange(1, length), 0) for _ in range(2))
    data = before + secret.encode() + b"." * generator.choice([0, 100, 50_000]) + secret.encode() + after
    excerpt = excerpt_of(*split(data, generator), masker=Masker([("key", secret)]))
    assert set((excerpt["start"] + excerpt["end"]).replace("[masked:key]", "")) <= {"."}
    assert "[masked:key]" in excerpt["start"]


def test_a_word_that_touches_a_gap_is_left_out_since_it_may_be_half_of_a_secret():
    excerpt = excerpt_of(b"first " + SECRET[:20].encode(), None, b"x", None, SECRET[5:].encode() + b" last")
    assert excerpt == {"start": "first ", "omitted_bytes": None, "end": " last"}


def test_a_secret_is_masked_in_its_usual_encodings():
    masker = Masker([("key", SECRET)])
    assert masked_text(json.dumps(SECRET).replace("/", "\\/"), masker) == '"[masked:key]"'
    assert masked_text("?k=sk-live%2F0123456789%2Babcdef&", masker) == "?k=[masked:key]&"
    assert masked_text(base64.b64encode(SECRET.encode()).decode(), masker) == "[masked:key]"


def test_the_start_of_a_secret_is_not_masked_so_that_guessing_learns_nothing():
    assert masked_text(SECRET[:-1], Masker([("key", SECRET)])) == SECRET[:-1]


def test_secrets_that_overlap_are_masked_together():
    assert masked_text("<abcdefghi>", Masker([("a", "abcdef"), ("b", "defghi")])) == "<[masked:a]>"


def test_the_lines_of_a_long_key_and_any_api_key_are_masked():
    masker = Masker([("PEM", "A" * 20 + "\n" + "B" * 20)])
    assert masked_text(f"{'A' * 20} {'B' * 20} e2b_{'0' * 40}", masker) == "[masked:PEM] [masked:PEM] [masked:api-key]"


def test_short_values_and_well_known_variables_are_not_secrets():
    env = {"CI": "true", "PATH": "/usr/local/bin", "LC_ALL": "C.UTF-8", "TOKEN": "hunter2"}
    assert secrets_in_env(env) == [("TOKEN", "hunter2")]


def test_a_long_text_says_what_it_has_lost_and_an_invalid_one_becomes_valid():
    assert masked_text("a" * 10_000, Masker()) == f"{'a' * 4096}[1808 bytes omitted]{'a' * 4096}"
    assert masked_text("a\ud800", Masker([("k", "\ud800secret")])) == "a?"


def test_a_name_that_is_not_valid_text_gives_a_valid_label():
    assert masked_text("hunter2", Masker([("K\ud800", "hunter2")])) == "[masked:K?]"


def test_secrets_that_overlap_themselves_take_little_memory():
    masker = Masker([(f"V{length}", "a" * length) for length in range(6, 56)])
    tracemalloc.start()
    try:
        masked = masked_text(f"<{'a' * 8000}>", masker)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert re.fullmatch(r"<(\[masked:V\d+\])+>", masked)
    assert peak_bytes < 16 * 2**20


@pytest.mark.parametrize("seed", range(60))
def test_exactly_the_bytes_of_every_occurrence_are_masked_however_they_overlap(seed):
    generator = random.Random(seed)
    unit = "".join(generator.choices("xy", k=generator.randrange(1, 4)))
    secret = (unit * 9)[: generator.randrange(6, 10)]
    text = "".join(generator.choices([unit, unit * 3, secret, "x", "y"], k=40))
    starts = [start for start in range(len(text)) if text.startswith(secret, start)]
    hidden = {index for start in starts for index in range(start, start + len(secret))}
    left = "".join(character for index, character in enumerate(text) if index not in hidden)
    assert masked_text(text, Masker([("key", secret)])).replace("[masked:key]", "") == left
