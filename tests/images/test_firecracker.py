"""Fetching the pinned release, against a local server."""

import hashlib
import io
import os
import tarfile

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.host import kvm
from hullbox.images.catalog import Catalog
from hullbox.images.firecracker import Release
from tests.harness.http import web_server


def release_archive():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("firecracker", "jailer"):
            member = tarfile.TarInfo(f"release-v9.9.9-x86_64/{name}-v9.9.9-x86_64")
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    return archive.getvalue()


ARCHIVE = release_archive()
RELEASE = Release("9.9.9", hashlib.sha256(ARCHIVE).hexdigest())


@pytest.fixture
def catalog_for(warm_cache, monkeypatch):
    monkeypatch.setattr(kvm, "why_no_kvm", lambda: None)
    for name in ("HULLBOX_FIRECRACKER_PATH", "HULLBOX_JAILER_PATH", "HULLBOX_DOWNLOADS_DIR"):
        monkeypatch.delenv(name, raising=False)
    return lambda url, **more: Catalog(
        load_settings(vmm="auto", cache_dir=warm_cache, firecracker_url=url, **more), RELEASE
    )


def assert_installed(catalog):
    assert not catalog.missing()
    assert [program.read_bytes() for program in catalog.firecracker_and_jailer] == [b"firecracker", b"jailer"]
    assert all(os.access(program, os.X_OK) for program in catalog.firecracker_and_jailer)


def test_a_host_with_kvm_fetches_the_release_once(catalog_for, quiet):
    with web_server({"/fc.tgz": ARCHIVE}) as (url, asked):
        for _ in range(2):
            (catalog := catalog_for(f"{url}/fc.tgz")).build(quiet)
    assert_installed(catalog)
    assert asked == ["/fc.tgz"]


def test_a_wrong_hash_is_refused_and_nothing_is_kept(catalog_for, quiet, warm_cache):
    with web_server({"/fc.tgz": ARCHIVE + b"!"}) as (url, _), pytest.raises(HostError, match=RELEASE.sha256):
        catalog_for(f"{url}/fc.tgz").build(quiet)
    assert list(warm_cache.glob("firecracker*")) == list(warm_cache.glob("downloads/*")) == []


def test_a_failed_download_is_an_error_with_the_fixes_and_no_fallback(catalog_for, quiet):
    with web_server({}) as (url, _), pytest.raises(HostError, match=r"404.*https_proxy.*HULLBOX_FIRECRACKER_URL"):
        catalog_for(f"{url}/fc.tgz").build(quiet)


def test_the_download_goes_through_the_proxy(catalog_for, quiet, monkeypatch):
    with web_server({}) as (origin, asked_directly), web_server({f"{origin}/fc.tgz": ARCHIVE}) as (proxy, _):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "nothing.test")
        (catalog := catalog_for(f"{origin}/fc.tgz")).build(quiet)
    assert_installed(catalog)
    assert asked_directly == []


def test_a_file_downloaded_beforehand_is_used_and_checked(catalog_for, quiet, tmp_path):
    with web_server({}) as (url, asked):
        catalog = catalog_for(url, downloads_dir=tmp_path)
        (tmp_path / RELEASE.archive_name).write_bytes(ARCHIVE[:-1])
        with pytest.raises(HostError, match="It was not used"):
            catalog.build(quiet)
        (tmp_path / RELEASE.archive_name).write_bytes(ARCHIVE)
        catalog.build(quiet)
    assert_installed(catalog)
    assert asked == []


def test_named_programs_need_no_download(catalog_for, tmp_path):
    (program := tmp_path / "mine").touch()
    catalog = catalog_for(None, firecracker_path=program, jailer_path=program)
    assert (catalog.missing(), catalog.firecracker_and_jailer) == ([], (program, program))
    with pytest.raises(HostError, match="Set both firecracker_path and jailer_path"):
        _ = catalog_for(None, firecracker_path=program).firecracker_and_jailer
