import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.guest.processes.output import CAPACITY_BYTES, STALL_SECONDS, FellBehindError, OutputLog, split_utf8

CHUNK_BYTES = 32 * 1024


def chunk(number):
    return number.to_bytes(4).ljust(CHUNK_BYTES)


def fill(log, now):
    while log.make_room(now):
        log.append(chunk(log.end))


@given(st.text(), st.lists(st.integers(1, 5), min_size=1))
def test_no_character_is_split(text, sizes):
    data, tail, pieces = text.encode(), b"", []
    while data:
        size = sizes[len(pieces) % len(sizes)]
        whole, tail = split_utf8(tail + data[:size])
        pieces.append(whole.decode())
        data = data[size:]
    assert ("".join(pieces), tail) == (text, b"")


@given(st.binary())
def test_binary_output_loses_nothing_and_little_is_held_back(data):
    whole, tail = split_utf8(data)
    assert whole + tail == data
    assert len(tail) <= 3


@given(st.lists(st.sampled_from(["write", "write", "write", "wait", 0, 1, 2]), min_size=50, max_size=300))
def test_readers_see_every_chunk_in_order_unless_they_stalled(steps):
    log, now = OutputLog(), 0.0
    readers = [log.attach(0, now) for _ in range(3)]
    expected, last_read = [0, 0, 0], [now] * 3
    for step in steps:
        if step == "write" and log.make_room(now):
            log.append(chunk(log.end))
        elif step == "wait":
            now += STALL_SECONDS / 2
        elif isinstance(step, int):
            try:
                data = log.read(readers[step], now)
            except FellBehindError:
                assert now - last_read[step] >= STALL_SECONDS
                continue
            assert data == (chunk(expected[step]) if expected[step] < log.end else None)
            expected[step] += data is not None
            last_read[step] = now
        assert log.size_bytes <= CAPACITY_BYTES + 2 * CHUNK_BYTES


def test_a_lone_slow_reader_holds_the_process_and_misses_nothing():
    log = OutputLog()
    reader = log.attach(0, now=0)
    fill(log, now=0)
    assert not log.make_room(now=1000)
    assert log.read(reader, now=1000) == chunk(0)
    assert log.make_room(now=1000)


def test_a_stalled_reader_does_not_starve_another():
    log = OutputLog()
    stalled, eager = log.attach(0, now=0), log.attach(0, now=0)
    fill(log, now=0)
    while log.read(eager, now=1):
        pass
    assert not log.make_room(now=1)
    assert log.make_room(now=STALL_SECONDS)
    with pytest.raises(FellBehindError):
        log.read(stalled, now=STALL_SECONDS)
