"""Projects of E2B's older command line."""

import json

import pytest
from e2b import Sandbox
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.migrate import building, projects, step_plan
from hullbox.migrate.step_context import StepContext
from tests.harness.teams import key_of_another_team
from tests.harness.work import sh
from tests.interpreter import cells

INSTRUCTIONS = ["FROM", "ARG", "ENV", "RUN", "COPY", "ADD", "USER", "CMD"]
HOSTED_ID = "rki5dems9wqfm4r03t7g"
FILES = {
    "e2b.toml": f"""# This is a config for E2B sandbox template.
team_id = "460355b3-4f64-48f9-9a16-4442817f79f5"
memory_mb = 512
start_cmd = "id -un >/started; sleep 9999"
ready_cmd = "test -s /started"
dockerfile = "e2b.Dockerfile"
template_name = "my-agent"
template_id = "{HOSTED_ID}"
""",
    "e2b.Dockerfile": """ARG TAG=latest
FROM --platform=linux/amd64 e2bdev/base:${TAG} AS only
ENV GREETING="hello  there" PRICE='$5' \\
    # A comment inside.
    PLACE=/srv
ARG PLACE=/ignored
COPY --chown=user *.txt src ${PLACE}/
RUN echo "$GREETING" \\
  && ls /srv >/listed
EXPOSE 80
CMD ["unused"]
""",
    ".dockerignore": "# Secrets\n**/*.key\nprivate*\n!private-not.txt\n",
}
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}


def write_project(folder, encode=str.encode):
    (folder / "src").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_bytes(encode(text))
    for name in ("a.txt", "private.txt", "private-not.txt", "src/main.py", "src/id.key"):
        (folder / name).write_text(name)
    return folder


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


def test_a_migrated_template_keeps_its_name_and_its_id(server, tmp_path):
    write_project(tmp_path / "app", SAVED_AS["bom and crlf"])
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/e2b.Dockerfile").write_text("FROM e2bdev/base\nCOPY missing /\n")
    assert "would build" in server.cli("migrate", "templates", "--dry-run", tmp_path, status=1).stdout
    assert server.api("GET /templates")["templates"] == []

    done = server.cli("migrate", "templates", "--json", tmp_path, status=1)
    assert [(row["name"], row["status"]) for row in json.loads(done.stdout)] == [
        ("my-agent", "built"),
        ("broken", "failed"),
    ]
    assert "COPY missing" in done.stderr
    assert sh(Sandbox.create(HOSTED_ID), "echo $PRICE $USER $(cat /started /listed; stat -c %U /srv/a.txt)") == (
        "$5 user root a.txt main.py private-not.txt user"
    )
    assert server.api("POST /sandboxes", template="my-agent")["template_id"] == HOSTED_ID
    assert "Built in" in server.cli("templates", "logs", "my-agent").stdout
    taken = server.cli("migrate", "templates", tmp_path / "app", key=key_of_another_team(server), status=1)
    assert "belongs to a template of another name or team" in taken.stderr


@pytest.mark.manual
def test_templates_build_runs_bash_after_the_image_is_prepared_and_keeps_arguments(server, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nARG A=1\nRUN [[ -d ~user ]]\nCOPY Dockerfile /kept\n")
    server.cli("templates", "build", "steps", tmp_path, "--memory-mib=512")
    assert sh(Sandbox.create("steps"), "echo $A; head -1 /kept").splitlines() == ["1", "FROM e2bdev/base"]


@pytest.mark.manual
@pytest.mark.timeout(3600)
def test_e2bs_interpreter_image_is_our_interpreter(interpreter_server, tmp_path):
    config = 'template_name = "own-interpreter"\nstart_cmd = "/root/.jupyter/start-up.sh"\n'
    (tmp_path / "e2b.toml").write_text(config)
    (tmp_path / "own.py").write_text("ANSWER = 42\n")
    (tmp_path / "e2b.Dockerfile").write_text(
        "FROM e2bdev/code-interpreter:latest\nENV WORD=hello\nCOPY own.py /tmp/\n"
        "RUN cp /tmp/own.py $(python -c 'import site; print(site.getsitepackages()[0])')\n"
    )
    interpreter_server.cli("migrate", "templates", tmp_path)
    sandbox = cells.create(template="own-interpreter")
    execution = sandbox.run_code("import os, own; own.ANSWER, os.environ['WORD'], os.getcwd()", timeout=240)
    assert (execution.error, execution.text) == (None, "(42, 'hello', '/home/user')")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"dockerfile": {"text": "FROM a\nRNU b"}}, "line 2: unknown instruction: RNU"),
        ({"dockerfile": {"text": "FROM a"}, "image": "a"}, "takes no image, template or steps"),
        ({"dockerfile": {"text": "FROM a", "uploads": {"1": "../a"}}}, "dockerfile.uploads.1"),
        ({"dockerfile": {"text": "FROM a", "arguments": {"A": "\0"}}}, "holds a NUL"),
    ],
)
def test_the_api_refuses_a_dockerfile_that_it_cannot_build(server, body, cause):
    assert cause in str(server.api("POST /templates/refused/builds", 400, **body))
