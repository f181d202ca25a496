"""The example of joining files in docs/compatibility.md works as it is written."""

from tests.harness.example import ROOT, follow_tutorial


def test_the_uploaded_parts_are_joined(server):
    sections = (ROOT / "docs/compatibility.md").read_text().split("\n### ")
    (section,) = [section for section in sections if section.startswith("Upload a large file in parts")]
    assert follow_tutorial(section, server) == ["first half, second half\n"]
