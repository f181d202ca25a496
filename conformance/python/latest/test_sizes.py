import e2b
import pytest

from support.adapter import Sdk
from support.target import BOOT_SECONDS, LIFETIME_SECONDS, own_name


def assert_has_size(sbx, cpu_count, memory_mb):
    info = sbx.get_info()
    assert (info.cpu_count, info.memory_mb) == (cpu_count, memory_mb)
    cpus, _, memory_kib, _ = sbx.commands.run("nproc; grep MemTotal /proc/meminfo").stdout.split()
    assert int(cpus) == cpu_count
    assert memory_mb - 128 < int(memory_kib) / 1024 <= memory_mb


def test_the_default_template_takes_another_size(sdk):
    with sdk.create(cpu_count=1, memory_mb=640, request_timeout=BOOT_SECONDS) as sbx:
        assert_has_size(sbx, 1, 640)
    with pytest.raises(e2b.SandboxException, match=r"^400"):
        sdk.create(cpu_count=1000)


def test_a_resizable_template_starts_at_a_size_in_its_range_and_a_reboot_resizes():
    # One flavour, because a build and a cold boot are slow.
    sdk, name = Sdk(is_async=False), own_name()
    recipe = e2b.Template().from_base_image().set_start_cmd("nproc >/dev/shm/up", e2b.wait_for_file("/dev/shm/up"))
    built = e2b.Template.build(recipe, name, cpu_count=2, memory_mb=512, max_cpu_count=3, max_memory_mb=768)
    info = e2b.Template.get_info(built.template_id).default_build
    assert (info.max_cpu_count, info.max_memory_mb) == (3, 768)
    for wrong in ({"cpu_count": 4}, {"memory_mb": 384}, {"memory_mb": 600}, {"memory_mb": 896}):
        with pytest.raises(e2b.SandboxException, match=r"^400"):
            sdk.create(template=name, **wrong)

    with sdk.create(template=name, cpu_count=1, memory_mb=640, request_timeout=BOOT_SECONDS) as sbx:
        assert_has_size(sbx, 1, 640)
        assert sbx.commands.run("cat /dev/shm/up; echo kept >file; sync").stdout == "1\n"
        sbx.pause()
        resized = {"action": "reboot", "cpu_count": 3, "memory_mb": 768}
        sbx.connect(timeout=LIFETIME_SECONDS, on_resume=resized, request_timeout=BOOT_SECONDS)
        assert_has_size(sbx, 3, 768)
        assert sbx.files.read("file") == "kept\n"
