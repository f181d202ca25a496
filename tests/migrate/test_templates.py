"""Projects of E2B's older command line build into working templates."""

import json

import pytest
from e2b import Sandbox

from tests.harness.teams import key_of_another_team
from tests.harness.work import sh
from tests.interpreter import cells
from tests.migrate.sample_project import HOSTED_ID, SAVED_AS, write_project


@pytest.mark.manual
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
