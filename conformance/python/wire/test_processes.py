from support.target import BRIEF_SECONDS, unique, wait_for
from support.wire import STREAM, Process, body, frame, rpc_refusal, stream_refusal

FOREVER = "exec sleep infinity"


def signal(box, selector, name):
    return box.call("/process.Process/SendSignal", {"process": selector, "signal": f"SIGNAL_{name}"})


def listed(box):
    return {row["pid"]: row for row in body(box.call("/process.Process/List", {})).get("processes", [])}


def test_a_tag_selects_a_process(box):
    tag = unique()
    with (
        box.start(FOREVER, tag=tag) as process,
        box.stream("/process.Process/Connect", {"process": {"tag": tag}}) as stream,
    ):
        reader = Process(stream)
        assert (reader.pid, listed(box)[process.pid]["tag"]) == (process.pid, tag)
        assert body(signal(box, {"tag": tag}, "SIGKILL")) == {}
        assert process.finish()["status"] == reader.finish()["status"] == "signal: killed"


def test_an_unknown_tag_is_not_found(box):
    selector = {"tag": unique()}
    assert rpc_refusal(signal(box, selector, "SIGKILL")) == (404, "not_found")
    response = box.request("POST", "/process.Process/Connect", content=frame({"process": selector}), headers=STREAM)
    assert stream_refusal(response) == "not_found"


def test_sigterm_ends_a_process_unless_it_is_caught(box):
    with box.start(FOREVER) as process:
        body(signal(box, {"pid": process.pid}, "SIGTERM"))
        end = process.finish()
        assert (end["exitCode"], end["exited"], end["status"]) == (-1, False, "signal: terminated")
    with box.start("trap 'exit 9' TERM; echo armed; while :; do read -rt 0.1; done") as process:
        process.expect(b"armed")
        body(signal(box, {"pid": process.pid}, "SIGTERM"))
        assert process.finish()["exitCode"] == 9


def test_a_signal_spares_children_and_does_not_wait_for_their_pipes(box, sh):
    with box.start("sleep infinity & echo $!; wait") as process:
        process.expect(b"\n")
        body(signal(box, {"pid": process.pid}, "SIGKILL"))
        assert process.finish()["status"] == "signal: killed"
    child = int(process.output)
    assert sh(f"grep -c '^State:.[RSD]' /proc/{child}/status; kill {child}") == "1\n"


def test_a_silent_stream_gets_keepalives(box, gate):
    with box.start(gate.wait, headers={"Keepalive-Ping-Interval": "1"}) as process:
        assert [process.next_event() for _ in range(2)] == [{"keepalive": {}}] * 2
        gate.open()
        assert process.finish()["exitCode"] == 0


def test_the_deadline_ends_the_stream_with_its_code(box):
    with box.start(FOREVER, headers={"Connect-Timeout-Ms": str(1000 * BRIEF_SECONDS)}) as process:
        assert list(process.stream)[-1]["error"]["code"] == "deadline_exceeded"


def test_the_deadline_kills_a_process_that_nobody_reads(box):
    with box.start(FOREVER, headers={"Connect-Timeout-Ms": str(1000 * BRIEF_SECONDS)}) as process:
        pass
    wait_for(lambda: process.pid not in listed(box), "the process to die")


def test_a_reader_that_stalls_holds_up_no_other_command(box, sh):
    with box.start("exec yes") as flood:
        flood.expect(b"y\n")
        assert [sh(f"echo {n}") for n in range(3)] == ["0\n", "1\n", "2\n"]
        body(signal(box, {"pid": flood.pid}, "SIGKILL"))
    wait_for(lambda: flood.pid not in listed(box), "the process to die")


def test_output_without_a_reader_is_dropped_and_the_process_goes_on(box, sh, gate, folder):
    with box.start(f"{gate.wait}; head -c 8M /dev/zero && touch {folder}/done"):
        pass
    gate.open()
    assert wait_for(lambda: sh(f"ls {folder}"), "the process to finish") == "done\n"
