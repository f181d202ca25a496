from support.target import unique


def test_the_list_is_filtered_by_name_with_or_without_team_and_tag(sdk, copies):
    def listed(name):
        return sdk.Sandbox.list_snapshots(name=name).next_items()

    name = f"conformance-{unique()}"
    with sdk.create() as source:
        taken = copies.snapshot(source, name=f"{name}:v1", mode="filesystem")
    for reference in (name, f"{name}:v1", taken.names[0], taken.snapshot_id):
        assert listed(reference) == [taken]
    assert listed(f"{name}:v2") == listed(name[:-1]) == []
