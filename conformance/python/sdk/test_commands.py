import pytest
from e2b import AuthenticationException, CommandExitException, InvalidArgumentException

from support.adapter import Output


def test_the_two_streams_stay_apart(sbx):
    out, err = [], []
    result = sbx.commands.run("echo one; echo two >&2; printf three", on_stdout=out.append, on_stderr=err.append)
    assert (result.stdout, result.stderr, result.exit_code) == ("one\nthree", "two\n", 0)
    assert ("".join(out), "".join(err)) == ("one\nthree", "two\n")
    assert not result.error


def test_a_failure_carries_its_code_and_output(sbx):
    with pytest.raises(CommandExitException) as caught:
        sbx.commands.run("echo out; echo err >&2; exit 42")
    failure = caught.value
    assert (failure.exit_code, failure.stdout, failure.stderr, failure.error) == (
        42,
        "out\n",
        "err\n",
        "exit status 42",
    )


def test_the_default_user_is_at_home_and_may_sudo(sbx):
    result = sbx.commands.run("whoami; pwd; echo $HOME $USER $LOGNAME; sudo whoami")
    assert result.stdout == "user\n/home/user\n/home/user user user\nroot\n"


def test_another_user_can_be_named(sbx):
    assert sbx.commands.run("id -u; pwd", user="root").stdout == "0\n/root\n"


def test_an_unknown_user_is_refused(sbx):
    with pytest.raises(AuthenticationException, match="invalid username: 'stranger'"):
        sbx.commands.run("true", user="stranger")


def test_the_directory_may_be_absolute_or_from_home(sbx):
    found = [sbx.commands.run("pwd -P", cwd=cwd).stdout for cwd in ("/etc", "~", "..")]
    assert found == ["/etc\n", "/home/user\n", "/home\n"]


def test_a_missing_directory_is_refused(sbx):
    with pytest.raises(InvalidArgumentException):
        sbx.commands.run("true", cwd="/no/such/place")


def test_a_commands_variables_beat_the_sandboxs_and_do_not_last(sbx):
    script = 'echo "$E2B_SANDBOX $FROM_CREATE $ODD"'
    assert sbx.commands.run(script, envs={"FROM_CREATE": "call", "ODD": "a='b'\né"}).stdout == "true call a='b'\né\n"
    assert sbx.commands.run(script).stdout == "true sandbox \n"


def test_all_of_a_long_output_arrives_in_order(sbx):
    assert sbx.commands.run("seq 100000").stdout.splitlines() == [str(n) for n in range(1, 100001)]


def test_output_after_the_shell_exits_still_arrives(sbx):
    result = sbx.commands.run("(while kill -0 $$ 2>/dev/null; do :; done; echo late) & echo early")
    assert result.stdout == "early\nlate\n"


def test_long_multi_byte_output_is_intact(sbx):
    script = "yes aé€😀 | head -n 30000"
    result = sbx.commands.run(f"{script}; {script} >&2")
    assert result.stdout.splitlines() == result.stderr.splitlines() == ["aé€😀"] * 30000


def test_a_character_written_in_two_halves_arrives_whole(sdk, sbx, gate):
    output = Output(sdk, sbx.commands.run, rf"printf 'a\xf0\x9f'; {gate.wait}; printf '\x98\x80'", background=True)
    output.expect("a")
    gate.open()
    assert output.handle.wait().stdout == "a😀"


def test_an_unfinished_character_is_not_lost_at_exit(sbx):
    assert sbx.commands.run(r"printf 'a\xe2\x82'").stdout == "a\ufffd"
