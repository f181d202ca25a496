"""Tests the expansion of variables in a recipe's steps, and the parsing and rewriting of image references."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.image import ImageReference, parse_prefix, parse_registry
from hullbox.domain.templates.recipe import expand
from hullbox.e2b.rest.templates.build_schemas import BuildStart

DIGEST = "sha256:" + "a" * 64
VARIABLES = {"A": "one", "EMPTY": "", "B": "$A"}
PARTS = [
    "$A",
    "${A}",
    "$B",
    "$NO",
    "${NO:-d}",
    "${EMPTY:-$A}",
    "${EMPTY-d}",
    "${A:+${A}x}",
    "${NO+x}",
    "\\$A",
    "/",
    ":",
    " ",
]


@given(st.lists(st.sampled_from(PARTS), max_size=5).map("".join))
def test_variables_expand_as_in_a_shell(text):
    shell_output = subprocess.check_output(["sh", "-c", f'printf %s "{text}"'], env=VARIABLES, text=True)
    assert expand(text, VARIABLES, 1000) == shell_output


def test_expansion_runs_nothing_and_is_bounded():
    assert expand("$(id) `id` $ $1", {}, 100) == "$(id) `id` $ $1"
    assert len(expand("$A" * 100_000, {"A": "x" * 100_000}, 1000)) == 1001


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        (" index.docker.io/library/node:20-Slim\r", "docker.io/library/node:20-Slim"),
        ("team/app:v1", "docker.io/team/app:v1"),
        ("LocalHost:5000/app", "localhost:5000/app:latest"),
        (f"ghcr.io/a/b/c:v1@{DIGEST}", f"ghcr.io/a/b/c@{DIGEST}"),
    ],
)
def test_references_have_one_full_form(text, full):
    assert str(ImageReference.parse(text)) == full


@pytest.mark.parametrize("text", ["", "-x", "Python", "a b", "dir:/etc", "a/../b", "user:secret@host.io/app", "a:"])
def test_an_invalid_reference_is_refused_without_quoting_its_password(text):
    with pytest.raises(InvalidError, match="is not an image") as refusal:
        ImageReference.parse(text)
    assert "secret" not in str(refusal.value)


@given(st.text("ab./:@-_1 ", max_size=12))
def test_a_reference_that_parses_parses_again_to_itself(text):
    try:
        reference = ImageReference.parse(text)
    except InvalidError:
        return
    assert ImageReference.parse(str(reference)) == reference


def test_the_longest_prefix_of_whole_parts_rewrites():
    settings = {
        "docker.io": "m.test/hub/",
        "docker.io/library/python": "p.test/py",
        "docker.io/library/node:20": "n.test/n:22",
    }
    rules = {parse_prefix(old): parse_prefix(new) for old, new in settings.items()}

    def rewrite(text):
        return str(ImageReference.parse(text).rewritten(rules))

    assert rewrite("python:3") == "p.test/py:3"
    assert rewrite("python3") == "m.test/hub/library/python3:latest"
    assert rewrite("node:20") == "n.test/n:22"
    assert rewrite("node:20.1") == "m.test/hub/library/node:20.1"


def test_a_registry_gets_its_default_scheme_and_port():
    assert parse_registry("R.test/") == "https://r.test:443"
    assert parse_registry("http://localhost") == "http://localhost:80"


def test_a_prefix_must_name_its_registry():
    with pytest.raises(ValueError, match="full name"):
        parse_prefix("python")


def test_carriage_returns_from_a_dockerfile_change_nothing():
    def recipe(end):
        steps = [{"type": "RUN", "args": [f"a \\{end}\n b{end}"]}, {"type": "ENV", "args": ["A", f"1{end}"]}]
        request = {"fromImage": f"node{end}", "steps": steps, "startCmd": f"go{end}"}
        return BuildStart.model_validate(request).to_recipe()

    assert recipe("\r") == recipe("")
