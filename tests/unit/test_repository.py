"""The lock files match the project, and the security page names tests that exist."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.harness.example import ROOT


@pytest.mark.parametrize("lock", ["requirements.lock", "tests/requirements.lock"])
def test_the_lock_files_satisfy_the_project_and_hold_no_addresses(lock):
    text = (ROOT / lock).read_text()
    pinned = dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        assert pinned[requirement.name] in requirement.specifier
    assert "://" not in text


def test_every_test_that_the_security_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/security.md").read_text()))
    paths = ROOT.glob("tests/**/test_*.py")
    defined = {name for path in paths for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert (len(named) > 30, named - defined) == (True, set())


def test_nothing_relies_on_the_option_that_sudo_rs_ignores():
    paths = [ROOT / "README.md", *(path for name in ("docs", "deploy", ".github") for path in (ROOT / name).rglob("*"))]
    assert [path for path in paths if path.is_file() and b"sudo -E" in path.read_bytes()] == []


def test_every_feature_of_the_conformance_suite_has_a_row_of_results():
    features = tomllib.loads((ROOT / "conformance/features.toml").read_text())["features"]
    rows = re.findall(
        r"^\| (\S+) \|(?: (?:\d+/\d+|-) \|){4}", (ROOT / "docs/compatibility.md").read_text(), re.MULTILINE
    )
    assert rows == list(features)
