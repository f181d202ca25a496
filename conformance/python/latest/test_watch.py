from e2b import FileType

from support.watching import Watch


def test_events_carry_the_entry_when_asked_and_while_it_exists(sdk, sbx, sh, folder):
    plain = Watch(sdk, sbx, folder)
    detailed = Watch(sdk, sbx, folder, include_entry=True, allow_network_mounts=True)
    sh(f"mkdir -m 755 {folder}/d")
    assert plain.events()[0].entry is None
    entry = detailed.events()[0].entry
    assert (entry.name, entry.path, entry.type) == ("d", f"{folder}/d", FileType.DIR)
    sh(f"rmdir {folder}/d")
    assert [(event.type.value, event.entry) for event in detailed.events()] == [("remove", None)]
    plain.handle.stop()
    detailed.handle.stop()
