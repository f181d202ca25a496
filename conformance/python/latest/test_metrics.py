from support.target import wait_for


def test_samples_include_the_page_cache(sbx):
    sample = wait_for(sbx.get_metrics, "a sample")[-1]
    assert 0 < sample.mem_cache < sample.mem_total
