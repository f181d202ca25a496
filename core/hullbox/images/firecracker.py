"""Downloads and unpacks the pinned release of Firecracker."""

import http.client
import shutil
import tarfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files
from hullbox.images.cache import Report

_MAX_ARCHIVE_BYTES = 256 * files.MIB
_SILENCE_TIMEOUT_SECONDS = 60
_DOWNLOAD_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class Release:
    """Names a release of Firecracker, and the hash that its archive must have."""

    version: str
    sha256: str

    @property
    def archive_name(self) -> str:
        return f"firecracker-v{self.version}-x86_64.tgz"

    @property
    def url(self) -> str:
        releases = "https://github.com/firecracker-microvm/firecracker/releases/download"
        return f"{releases}/v{self.version}/{self.archive_name}"


PINNED = Release("1.17.0", "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558")


def download(release: Release, url: str, archive: Path, report: Report) -> None:
    """Fetch the archive. It gets its name only if its hash is right."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(archive.name + ".incomplete")
    deadline = time.monotonic() + _DOWNLOAD_TIMEOUT_SECONDS
    try:
        # A new opener reads the proxy variables as they are now.
        opener = urllib.request.build_opener()
        with opener.open(url, timeout=_SILENCE_TIMEOUT_SECONDS) as reply, partial.open("wb") as file:
            while block := reply.read1(files.MIB):
                file.write(block)
                report(f"{file.tell() / files.MIB:.1f} MiB")
                if file.tell() > _MAX_ARCHIVE_BYTES or time.monotonic() > deadline:
                    raise OSError("the download does not end")
        _verify(release, partial, "The Firecracker download")
        files.publish(partial, archive)
    except (OSError, http.client.HTTPException) as error:
        raise HostError(
            f"Cannot download Firecracker from {url}: {error}. Behind a proxy, set https_proxy. "
            f"Or set HULLBOX_FIRECRACKER_URL to a mirror, or save the file as {archive}."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def unpack(release: Release, archive: Path, out: Path) -> None:
    """Check the archive's hash, and write the `firecracker` and `jailer` programs to `out`."""
    _verify(release, archive, str(archive))
    suffix = f"v{release.version}-x86_64"
    with tarfile.open(archive) as tar:
        for program in ("firecracker", "jailer"):
            member = tar.extractfile(f"release-{suffix}/{program}-{suffix}")
            assert member is not None
            with (out / program).open("wb") as file:
                shutil.copyfileobj(member, file)
            (out / program).chmod(0o755)


def _verify(release: Release, archive: Path, description: str) -> None:
    actual_sha256 = files.sha256(archive)
    if actual_sha256 != release.sha256:
        raise HostError(
            f"{description} has the SHA-256 {actual_sha256}, and Firecracker {release.version} has {release.sha256}. "
            f"It was not used. Fetch it again from {release.url}."
        )
