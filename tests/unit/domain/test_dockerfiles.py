"""Tests what a Dockerfile's instructions ask of a build, without running any of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.dockerfile import operations as ops
from hullbox.domain.dockerfile.evaluation import StageEvaluator
from hullbox.domain.dockerfile.parsing import parse
from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.image import ImageConfig, ImageReference

IMAGE = ImageConfig(env={"PATH": "/bin", "VERSION": "1.2.3"}, user="node", workdir="/app")
INSTRUCTIONS = ["FROM", "ARG", "ENV", "RUN", "COPY", "ADD", "USER", "CMD", "WORKDIR", "SHELL", "ONBUILD", "ENTRYPOINT"]
PIECES = [*"ab0 =\"'\\$[],{}-\n/#%*:", "<<a", "${a", "--from=", "--mount=", "--chmod=", "target=", "type=cache,", "[]"]


def evaluate(text, image=IMAGE, **arguments):
    """Return the last stage's operations and its final state."""
    dockerfile = parse(text, arguments)
    states = {}
    for index in dockerfile.needed_stages():
        evaluator = StageEvaluator(dockerfile, index, states.get(dockerfile.stages[index].base, image))
        operations = []
        for instruction in evaluator.instructions:
            operations += evaluator.evaluate(instruction)
        states[index] = evaluator.state
    return operations, evaluator.state


def test_a_command_has_the_images_settings_and_arguments_do_not_stay():
    text = "FROM a\nARG A=x B\nENV C=$A${VERSION%.*}\nARG C=ignored VERSION=2\nRUN go $C\n"
    [run], state = evaluate(text, B="$given", UNDECLARED="1", https_proxy="p")
    env = {"PATH": "/bin", "VERSION": "2", "A": "x", "B": "$given", "C": "x1.2", "https_proxy": "p"}
    assert run == ops.RunCommand(("/bin/sh", "-c", "go $C"), env, "node", "/app")
    assert state.image_env == IMAGE.env | {"C": "x1.2"}


def test_only_the_stages_that_the_last_one_uses_are_built():
    text = """ARG WHICH=b
FROM x AS a
FROM x AS B
ONBUILD COPY --from=0 / /
FROM x AS unused
FROM x AS mounted
FROM $WHICH
RUN --mount=from=mounted,target=/m true
COPY --from=other:1 /a /b
"""
    assert parse(text, {}).needed_stages() == [0, 1, 3, 4]
    operations, _ = evaluate(text)
    origins = [source.origin for source in ops.sources_of(operations)]
    assert origins == [0, 3, ImageReference.parse("other:1")]


def test_a_copied_here_document_expands_unless_its_name_is_quoted():
    text = "# escape=`\nFROM a\nCOPY <<-one `\n <<'two' d\n\t'$VERSION' \\$1\none\n$VERSION\ntwo\n"
    copies, _ = evaluate(text)
    assert [copy.source for copy in copies] == [
        ops.InlineFile("one", "'1.2.3' $1\n"),
        ops.InlineFile("two", "$VERSION\n"),
    ]
    assert copies[0].options.target == "/app/d/"


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ('CMD ["a", "b c"]', "a 'b c'"),
        ('CMD ["b"]\nENTRYPOINT ["a"]', "a b"),
        ('ENTRYPOINT ["a"]\nCMD b $C', "a /bin/sh -c 'b $C'"),
        ("ENTRYPOINT a $B", "/bin/sh -c 'a $B'"),
        ("CMD a\nCMD []", ""),
        ('CMD b\nFROM first\nENTRYPOINT ["a"]', "a"),
    ],
)
def test_the_start_command_is_what_docker_would_run(lines, command):
    _, state = evaluate(f"FROM a AS first\n{lines}")
    assert state.start_command == command


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("RNU a", "unknown instruction: RNU"),
        ("RUN <<EOF\necho", "unterminated heredoc"),
        ("FROM --platform=linux/arm64 a", "this stage is for linux/arm64"),
        ("COPY --from=1 a b", "no stage 1 before this one"),
        ("COPY --owner=a a b", "COPY has no option --owner"),
        ("COPY --chmod=999 a b", "is not a mode"),
        ("COPY https://a.test/a b", "Use ADD"),
        ("ADD --checksum=md5:00 https://a.test/a b", "needs sha256:"),
        ("RUN --mount=type=secret,id=a,required true", "has no secret to mount"),
        ("RUN --mount=type=cache true", "needs a target"),
        ("RUN " + "x" * 140_000, "over Linux's limit"),
        ("SHELL bash", "needs a JSON list"),
        ("USER ${WHO:?must be given}", "must be given"),
        ("ENV A=" + "$VERSION" * 10_000 + " B=" + "${VERSION/*a*a*a/}", "is over a limit"),
        ("ENV A=${VERSION//?/${VERSION//?/x}}", "is over a limit"),
        ("ARG A=" + "x" * 10_000 + " B=" + "$A" * 10_000, "expand to more than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_its_line_and_its_cause(line, cause):
    with pytest.raises(InvalidError, match=f"line 2: .*{cause}"):
        evaluate(f"FROM a\n{line}\n")


@given(st.lists(st.tuples(st.sampled_from(INSTRUCTIONS), st.lists(st.sampled_from(PIECES)).map("".join)), max_size=3))
def test_any_dockerfile_gives_operations_or_an_error_that_names_a_line(lines):
    for image in (IMAGE, None):
        try:
            operations, _ = evaluate("FROM a\n" + "\n".join(map(" ".join, lines)), image)
        except InvalidError as error:
            assert str(error).startswith("line ")  # noqa: PT017
        else:
            assert all(isinstance(operation, ops.Operation) for operation in operations)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("RUN mkdir /app && chown -R user:user /app", True),
        ('RUN ["su", "user", "-c", "id"]', True),
        ("RUN <<END\nusermod -aG docker user\nEND", True),
        ("RUN useradd user\nRUN chown user /app", False),
        ("RUN chown root /home/user && pip install --user a && ./add-user.sh", False),
    ],
)
def test_a_file_assumes_the_account_user_if_it_uses_it_and_adds_none(commands, expected):
    assert parse(f"FROM a\n{commands}\n", {}).assumes_default_user() == expected
