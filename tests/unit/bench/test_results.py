"""The benchmark summarises its samples correctly."""

from hullbox.bench.results import Measurement


def test_percentiles_are_samples_and_ratios_are_of_like_ranks():
    summary = Measurement("id", "title", samples=[*range(100, 0, -1)], baseline=[10, 20]).summary()
    assert [summary[rank] for rank in ("p50", "p90", "p99")] == [50, 90, 99]
    assert summary["ratio"] == {"p50": 5, "p90": 4.5, "p99": 4.95}
    assert Measurement("id", "title", "MiB/s", [*range(1, 101)]).summary()["p90"] == 11
