"""Generated files match their sources."""

import subprocess

from tests.harness.example import ROOT


def test_the_generated_code_is_current(tmp_path):
    subprocess.run([ROOT / "proto/generate", tmp_path], check=True)
    generated = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.py*")]
    assert generated
    assert [path for path in generated if (ROOT / path).read_text() != (tmp_path / path).read_text()] == []
