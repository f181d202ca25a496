from support.wire import Process


def test_the_end_event_says_how_it_ended(box):
    ends = []
    for script in ("true", "exit 3", "kill -KILL $$"):
        with box.start(script) as process:
            ends.append(process.finish())
    assert ends == [
        {"exitCode": 0, "exited": True, "status": "exit status 0"},
        {"exitCode": 3, "exited": True, "status": "exit status 3", "error": "exit status 3"},
        {"exitCode": -1, "exited": False, "status": "signal: killed", "error": "signal: killed"},
    ]


def test_arguments_reach_a_program_without_a_shell(box):
    config = {"cmd": "/usr/bin/printf", "args": ["<%s>", "a b", "", "$HOME;*"]}
    with box.stream("/process.Process/Start", {"process": config}) as stream:
        process = Process(stream)
        process.finish()
    assert process.output == b"<a b><><$HOME;*>"


def test_output_that_is_not_text_passes_unchanged(box):
    with box.start(r"printf '\x00\xff\xc3(\x80\xf0\x9f'") as process:
        process.finish()
    assert process.output == b"\x00\xff\xc3(\x80\xf0\x9f"


def test_each_chunk_is_small_and_decodes_alone(box):
    with box.start("yes €😀é | head -n 30000") as process:
        process.finish()
    assert "".join(chunk.decode(errors="replace") for chunk in process.chunks).splitlines() == ["€😀é"] * 30000
    # 32 KiB, and the held-back start of a character.
    assert max(map(len, process.chunks)) <= 32 * 1024 + 3
