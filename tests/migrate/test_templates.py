"""Projects of E2B's older command line."""

import json

import pytest
from e2b import Sandbox
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.migrate import building, dockerfile, projects
from hullbox.migrate.context import Context
from tests.harness.teams import key_of_another_team
from tests.harness.work import sh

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
    copy = {"type": "copy", "target": "${PLACE}/", "owner": "user", "mode": None}
    assert request.pop("steps")[2:] == [
        {"type": "env", "variables": {"GREETING": "hello  there", "PRICE": r"\$5", "PLACE": "/srv"}},
        *(copy | {"source": source} for source in ("*.txt", "src")),
        {"type": "run", "command": 'echo "$GREETING"   && ls /srv >/listed'},
        {"type": "user", "name": "user"},
        {"type": "workdir", "path": "/home/user"},
    ]
    assert request == {
        "name": "my-agent",
        "template_id": HOSTED_ID,
        "image": "e2bdev/base:latest",
        "vcpus": 2,
        "memory_mib": 512,
        "start_command": "id -un >/started; sleep 9999",
        "ready_command": "test -s /started",
        "start_user": "root",
    }
    assert [one for one in Context(path.parent).paths("../..") if "." in one[1:] and "e2b" not in one] == (
        ["a.txt", "private-not.txt", "src/main.py"]
    )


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
    assert dockerfile.parse(f"FROM a\n{lines}", {}).start_command == command


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("FROM b", "several stages"),
        ("COPY --from=b /a /a", "--from is not supported"),
        ("RUN <<EOF\necho\nEOF", "here-documents"),
        ("RUN --mount=type=secret,id=a cat a", "--mount=type=secret"),
        ("ADD https://example.com/a /a", "neither downloads"),
        ("ENV A=b c", "in quotes"),
        ("RNU a", "RNU is not supported"),
    ],
)
def test_what_cannot_be_built_names_its_line(line, cause):
    with pytest.raises(InvalidError, match=f"line 2: .*{cause}"):
        dockerfile.parse(f"FROM a\n{line}\n", {})


@given(st.lists(st.tuples(st.sampled_from(INSTRUCTIONS), st.text("ab =\"'\\$[],{}-\n"))))
def test_any_dockerfile_gives_a_plan_or_a_clear_error(lines):
    try:
        plan = dockerfile.parse("FROM a\n" + "\n".join(map(" ".join, lines)), {})
    except InvalidError as error:
        assert str(error).startswith("line ")  # noqa: PT017
    else:
        assert (plan.image, len(plan.steps) >= 4) == ("a", True)


@pytest.mark.extended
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
