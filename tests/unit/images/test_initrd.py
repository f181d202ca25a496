"""Tests the layout of the initrd."""

import pytest

from hullbox.images import initrd


@pytest.mark.parametrize("busybox_bytes", range(0, 4096, 333))
def test_an_initrd_of_any_size_leaves_its_last_page_to_the_acpi_tables(tmp_path, busybox_bytes):
    (tmp_path / "busybox").write_bytes(b"x" * busybox_bytes)
    (tmp_path / "modules.dep").touch()
    archive = initrd.pack("#!/busybox sh\n", tmp_path / "busybox", tmp_path, modules=[])
    assert len(archive) % 4096 == 4
    assert archive.rstrip(b"\0").endswith(b"TRAILER!!!")
