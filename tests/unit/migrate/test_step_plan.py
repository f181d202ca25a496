"""A project of E2B's older command line becomes a build request, and its Dockerfile becomes an SDK's steps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.migrate import building, projects, step_plan
from hullbox.migrate.step_context import StepContext
from tests.migrate.sample_project import FILES, HOSTED_ID, SAVED_AS, write_project

INSTRUCTIONS = ["FROM", "ARG", "ENV", "RUN", "COPY", "ADD", "USER", "CMD"]


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_project_reads_the_same_however_it_was_saved(tmp_path, how):
    (path,) = projects.find(write_project(tmp_path / "app", SAVED_AS[how]).parent)
    request = building.request_for(projects.Project.read(path), {})
    assert request.pop("image") == "e2bdev/base:latest"
    assert request.pop("steps")[3]["source"] == "*.txt"
    assert request == {
        "name": "my-agent",
        "template_id": HOSTED_ID,
        "vcpus": 2,
        "memory_mib": 512,
        "start_command": "id -un >/started; sleep 9999",
        "ready_command": "test -s /started",
        "start_user": "root",
        "dockerfile": {"text": FILES["e2b.Dockerfile"], "arguments": {}, "sets_defaults": False},
        "files": {"7": ["a.txt", "private-not.txt", "src"]},
    }
    assert [one for one in StepContext(path.parent).paths("../..") if "." in one[1:] and "e2b" not in one] == (
        ["a.txt", "private-not.txt", "src/main.py"]
    )


def test_templates_build_turns_a_dockerfile_into_an_sdks_steps():
    plan = step_plan.parse(FILES["e2b.Dockerfile"], {})
    copy = {"type": "copy", "target": "${PLACE}/", "owner": "user", "mode": None}
    assert plan.image == "e2bdev/base:latest"
    assert plan.steps[2:] == [
        {"type": "env", "variables": {"GREETING": "hello  there", "PRICE": r"\$5", "PLACE": "/srv"}},
        *(copy | {"source": source} for source in ("*.txt", "src")),
        {"type": "run", "command": 'echo "$GREETING"   && ls /srv >/listed'},
        {"type": "user", "name": "user"},
        {"type": "workdir", "path": "/home/user"},
    ]


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ('CMD ["a", "b c"]', "a 'b c'"),
        ('ENTRYPOINT ["a"]\nCMD ["b"]', "a b"),
        ("ENTRYPOINT a $B\nCMD c", "a $B"),
        ("CMD a\nCMD []", ""),
    ],
)
def test_the_start_command_is_dockers(lines, command):
    assert step_plan.parse(f"FROM a\n{lines}", {}).start_command == command


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("FROM b", "several stages"),
        ("COPY --from=b /a /a", "COPY --from"),
        ("RUN <<EOF\necho\nEOF", "here-documents"),
        ("RUN --mount=type=secret,id=a cat a", "--mount=type=secret"),
        ("ADD https://example.com/a /a", "downloads"),
        ("ENV A=b c", "in quotes"),
        ("RNU a", "RNU is not supported"),
    ],
)
def test_what_steps_cannot_express_names_its_line(line, cause):
    with pytest.raises(InvalidError, match=f"line 2: .*{cause}"):
        step_plan.parse(f"FROM a\n{line}\n", {})


@given(st.lists(st.tuples(st.sampled_from(INSTRUCTIONS), st.text("ab =\"'\\$[],{}-\n"))))
def test_any_dockerfile_gives_a_plan_or_a_clear_error(lines):
    try:
        plan = step_plan.parse("FROM a\n" + "\n".join(map(" ".join, lines)), {})
    except InvalidError as error:
        assert str(error).startswith("line ")  # noqa: PT017
    else:
        assert (plan.image, len(plan.steps) >= 4) == ("a", True)
