"""`tests/run` gives every test Firecracker where KVM works, and QEMU elsewhere."""

from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.host import kvm
from tests.lab import binaries


def test_the_tests_use_firecracker_only_with_usable_kvm(monkeypatch):
    def settings_for_tests():
        for name, value in binaries.best_vmm_variables(None).items():
            monkeypatch.setenv(name, value)
        return Settings()

    monkeypatch.setattr(binaries, "firecracker_and_jailer", lambda _: (Path("/fc"), Path("/jailer")))
    monkeypatch.setattr(kvm, "why_no_kvm", lambda: "/dev/kvm does not exist")
    assert settings_for_tests().vmm == "qemu"
    monkeypatch.setattr(kvm, "why_no_kvm", lambda: None)
    settings = settings_for_tests()
    assert (settings.vmm, settings.firecracker_path, settings.jailer_path) == (
        "firecracker",
        Path("/fc"),
        Path("/jailer"),
    )
