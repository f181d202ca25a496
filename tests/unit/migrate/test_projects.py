"""Finding projects, reading `e2b.toml`, and choosing the files that a Dockerfile takes from its folder."""

import io
import tarfile

import pytest

from hullbox.domain.dockerfile.parsing import parse
from hullbox.domain.errors import InvalidError
from hullbox.migrate import building, projects
from hullbox.migrate.docker_context import DockerContext

FROM = "FROM a\n"


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def found(top, files):
    """Return each project's name, context and Dockerfile."""
    write(top, files)
    read = map(projects.Project.read, projects.find(top))
    return [
        (one.name, str(one.directory.relative_to(top)), str(one.dockerfile.resolve().relative_to(top))) for one in read
    ]


def packed(top, text):
    """Return the members of each line's upload, with a link's target."""
    context, members = DockerContext(top, top / "e2b.Dockerfile"), {}
    for line, matches in context.files_by_line(parse(text, {})).items():
        context.pack(matches, file := io.BytesIO())
        with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as archive:
            members[line] = [f"{one.name} {one.linkname}".strip() for one in archive]
    return members


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"e2b.toml": 'template_name = "a"', "e2b.pyproject.toml": '[project]\nname = "b"', "e2b.Dockerfile": FROM},
            [("a", ".", "e2b.Dockerfile")],
        ),
        (
            {"e2b.toml": 'template_name = "a"\ndockerfile = "./box/e2b.Dockerfile"', "box/e2b.Dockerfile": FROM},
            [("a", ".", "box/e2b.Dockerfile")],
        ),
        (
            {"box/e2b.toml": 'template_name = "a"\ndockerfile = "../e2b.Dockerfile"', "e2b.Dockerfile": FROM},
            [("a", "box", "e2b.Dockerfile")],
        ),
        (
            {"box/e2b.toml": "template_name = 'a'\ndockerfile = 'box\\e2b.Dockerfile'", "box/e2b.Dockerfile": FROM},
            [("a", ".", "box/e2b.Dockerfile")],
        ),
        (
            {"e2b.toml": 'template_name = "a"\ndockerfile = "e2b.Dockerfile"', "e2b.dockerfile": FROM},
            [("a", ".", "e2b.dockerfile")],
        ),
        (
            {"e2b.prod.toml": 'template_name = "a"', "Dockerfile": FROM, "My App/e2b.Dockerfile": FROM},
            [("a", ".", "Dockerfile"), ("my-app", "My App", "My App/e2b.Dockerfile")],
        ),
    ],
)
def test_each_project_is_found_once(tmp_path, files, expected):
    assert found(tmp_path, files) == expected


def test_settings_under_template_are_used_and_every_other_key_is_named(tmp_path):
    config = """team_id = "t"
cpu_count = 4
[template]
name = "Mine"
id = "short"
cpu_count = 8
memory_mb = 2048
[resources]
disk_gb = 5
"""
    write(tmp_path, {"e2b.toml": config, "e2b.Dockerfile": FROM + "CMD serve\n"})
    project = projects.Project.read(tmp_path / "e2b.toml")
    assert (project.name, project.template_id, project.vcpus, project.memory_mib) == ("mine", "", 4, 2048)
    assert building.unused_settings(project, {}) == [
        "The key team_id has no effect here.",
        "The key template.cpu_count has no effect, since cpu_count is set too.",
        "The key resources.disk_gb has no effect here.",
        "The template_id 'short' is not kept, since an id has 16 to 32 letters and digits.",
        "As on E2B, the Dockerfile's CMD is not run. To run it, set start_cmd.",
    ]


def test_a_line_uploads_only_what_it_names(tmp_path):
    names = ("a.txt", "b.md", "src/x.py", "src/x.key", "logs/old", "logs/keep")
    write(tmp_path, dict.fromkeys(names, "") | {".dockerignore": "**/*.key\nlogs\n!logs/keep\n.*"})
    text = """FROM a AS unused
COPY absent /
FROM a
ARG NAME=a
COPY $NAME.txt src/*.py nothing* /
RUN --mount=source=logs,target=/m true
COPY $FROM_THE_IMAGE /
COPY --from=b absent /
"""
    assert packed(tmp_path, text) == {
        5: ["a.txt", "src", "src/x.py"],
        6: ["logs", "logs/keep"],
        7: ["a.txt", "b.md", "logs", "logs/keep", "src", "src/x.py"],
    }


def test_no_link_and_no_path_leads_out_of_the_folder(tmp_path):
    write(tmp_path, {"outside": "secret", "app/inside": "", "app/ignored": ""})
    write(top := tmp_path / "app", {".dockerignore": "inside", "e2b.Dockerfile.dockerignore": "ignored\n*ignore"})
    for name, target in {"out": tmp_path / "outside", "in": "/inside", "hidden": "ignored", "loop": "loop"}.items():
        (top / name).symlink_to(target)
    assert packed(top, FROM + "COPY in ../inside /x/\nCOPY . /") == {
        2: ["in", "inside"],
        3: ["hidden ignored", "in /inside", "inside", "loop loop", f"out {tmp_path}/outside"],
    }
    for source in ("out", "../outside", "hidden", "loop"):
        with pytest.raises(InvalidError, match=f"line 2: COPY {source}: .* has no such file"):
            packed(top, f"{FROM}COPY {source} /")


def test_a_dry_run_still_gives_the_image_and_the_steps(tmp_path):
    write(tmp_path, {"e2b.Dockerfile": "FROM a\nRUN b\n"})
    request = building.request_for(projects.Project.read(tmp_path / "e2b.Dockerfile"), {})
    assert request["image"] == "a"
    assert {"type": "run", "command": "b"} in request["steps"]
