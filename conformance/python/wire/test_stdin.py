from support.target import UNKNOWN_PID
from support.wire import STREAM, body, encode, frame, messages, rpc_refusal, stream_refusal


def send(box, pid, **kinds):
    data = {kind: encode(value) for kind, value in kinds.items()}
    return box.call("/process.Process/SendInput", {"process": {"pid": pid}, "input": data})


def close(box, pid):
    return box.call("/process.Process/CloseStdin", {"process": {"pid": pid}})


def piece(data):
    return frame({"data": {"input": {"stdin": encode(data)}}})


def stream_input(box, frames):
    return box.request("POST", "/process.Process/StreamInput", content=frames, headers=STREAM)


def test_stdin_is_open_unless_refused_and_closing_it_is_repeatable(box, gate):
    with box.start(f"cat; {gate.wait}") as process:
        assert body(send(box, process.pid, stdin=b"\x00\xffdata")) == {}
        assert [body(close(box, process.pid)) for _ in range(2)] == [{}, {}]
        assert rpc_refusal(send(box, process.pid, stdin=b"late")) == (500, "internal")
        gate.open()
        assert (process.finish()["exitCode"], process.output) == (0, b"\x00\xffdata")


def test_terminal_input_for_a_pipe_is_refused(box):
    with box.start("cat") as process:
        assert rpc_refusal(send(box, process.pid, pty=b"x")) == (500, "internal")
        close(box, process.pid)
        assert (process.finish()["exitCode"], process.output) == (0, b"")


def test_streamed_input_is_delivered_while_the_request_is_open(box):
    with box.start("cat") as process:

        def frames():
            yield frame({"start": {"process": {"pid": process.pid}}})
            yield piece(b"first ")
            process.expect(b"first ")
            yield frame({"keepalive": {}})
            # A frame may be cut anywhere.
            yield piece(b"second")[:3]
            yield piece(b"second")[3:]

        assert list(messages([stream_input(box, frames()).content])) == [{}, {}]
        close(box, process.pid)
        assert (process.finish()["exitCode"], process.output) == (0, b"first second")


def test_an_unknown_pid_is_not_found(box):
    assert rpc_refusal(close(box, UNKNOWN_PID)) == (404, "not_found")
    start = frame({"start": {"process": {"pid": UNKNOWN_PID}}})
    assert stream_refusal(stream_input(box, start + piece(b"x"))) == "not_found"
