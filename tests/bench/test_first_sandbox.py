"""The benchmark's part that starts from an empty cache keeps working. Nothing here looks at a time."""

import pytest

from hullbox.bench.results import BRIEF
from hullbox.bench.server.first_sandbox import measure_first_sandbox
from hullbox.bench.target import Target
from hullbox.config.settings import load_settings


@pytest.mark.manual
@pytest.mark.timeout(1800)
def test_it_builds_its_own_images_has_a_baseline_and_leaves_nothing(new_data_dir, tmp_path):
    settings = load_settings(data_dir=new_data_dir(), cache_dir=tmp_path)
    (measurement,) = measure_first_sandbox(Target("http://localhost", "unused", settings), BRIEF)
    summary = measurement.summary()
    print(summary)
    assert (summary["count"], summary["baseline"]["count"]) == (1, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]
    assert list(settings.data_dir.parent.glob("hullbox-bench-*")) == []
