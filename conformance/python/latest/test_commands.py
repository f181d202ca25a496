def test_another_shell_can_be_named(sbx):
    assert sbx.commands.run("echo $0", shell=["/bin/sh", "-c"]).stdout == "/bin/sh\n"


def test_output_can_be_streamed_without_being_kept(sbx):
    chunks = []
    result = sbx.commands.run("echo passing", on_stdout=chunks.append, retain_output=False)
    assert ("".join(chunks), result.stdout, result.exit_code) == ("passing\n", None, 0)
