from support.wire import body, encode, rpc_refusal


def test_a_terminal_has_no_stdin_to_write_or_close(box):
    with box.start('read -r line; echo "<$line>"', pty={"size": {"cols": 80, "rows": 24}}) as process:
        selector = {"process": {"pid": process.pid}}
        refused = box.call("/process.Process/SendInput", selector | {"input": {"stdin": encode(b"x")}})
        assert rpc_refusal(refused) == (500, "internal")
        assert box.call("/process.Process/CloseStdin", selector).status_code != 200
        body(box.call("/process.Process/SendInput", selector | {"input": {"pty": encode(b"typed\n")}}))
        assert (process.finish()["exitCode"], process.output) == (0, b"typed\r\n<typed>\r\n")


def test_all_of_a_terminals_output_comes_before_the_end(box):
    with box.start("seq 5000", pty={"size": {"cols": 80, "rows": 24}}) as process:
        process.finish()
    assert process.output.split() == [b"%d" % n for n in range(1, 5001)]
