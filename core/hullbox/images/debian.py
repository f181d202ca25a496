"""Downloads Debian packages into a local repository, and makes trees and disks from it."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.images.cache import Report

SUITE = "trixie"
# Debian's public archive keys ship with Hullbox, because older hosts' keyrings predate the suite.
_ARCHIVE_KEYS = Path(__file__).with_name("debian-archive-keys.asc")
STEP_TIMEOUT_SECONDS = 2 * 3600
IN_NAMESPACES = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
"""This prefix gives a command namespaces of its own, so that a killed build leaves no process or mount behind."""


def download(settings: Settings, packages: Sequence[str], repository: Path, report: Report) -> None:
    """Fetch the packages and all they need, with signatures checked. A repeated call resumes."""
    work = repository.with_name(repository.name + ".incomplete")
    for directory in ("lists/partial", "archives/partial", "empty"):
        (work / directory).mkdir(parents=True, exist_ok=True)
    _reuse_earlier_downloads(repository.parent, work / "archives")
    sources = _sources(settings)
    _fetch_with_apt(work, sources, packages, report)

    report("Indexing")
    _make_repository(work / "repository", work / "archives", sources)
    files.publish(work / "repository", repository)
    files.remove_tree(work)


def _reuse_earlier_downloads(downloads: Path, archives: Path) -> None:
    """Link the packages of every other repository into apt's cache, so that apt does not fetch them again."""
    for package in downloads.glob("debian-*/*.deb"):
        # This undoes the renaming in `_make_repository`.
        name_in_cache = re.sub(r"_(\d+)_(.*_)", r"_\1%3a\2", package.name)
        with suppress(OSError):
            (archives / name_in_cache).hardlink_to(package)


def _fetch_with_apt(work: Path, sources: list[str], packages: Sequence[str], report: Report) -> None:
    """Download into `work` with the host's apt, which keeps all its state there."""
    (work / "status").touch()
    (work / "keys.asc").write_bytes(_ARCHIVE_KEYS.read_bytes())
    (work / "sources.list").write_text("".join(f"deb {line}\n" for line in sources))
    (work / "apt.conf").write_text(_apt_config(work))
    try:
        for arguments in (
            ("update", "--error-on=any"),
            ("autoclean",),
            ("install", "--download-only", "--yes", "?essential", *packages),
        ):
            programs.run(
                *IN_NAMESPACES,
                "apt-get",
                *arguments,
                env={"APT_CONFIG": str(work / "apt.conf")},
                timeout_seconds=STEP_TIMEOUT_SECONDS,
                on_line=report,
                label="Downloading Debian's packages",
            )
    except HostError as error:
        raise HostError(
            f"{error}\nBehind a proxy, set http_proxy. HULLBOX_DEBIAN_MIRROR names another mirror, and "
            "HULLBOX_DOWNLOADS_DIR a directory filled by `hullbox setup --download-only` elsewhere."
        ) from None


def _make_repository(repository: Path, archives: Path, sources: list[str]) -> None:
    """Make a flat repository of the packages in apt's cache, with the sources.list that a guest gets."""
    files.remove_tree(repository)
    repository.mkdir()
    for package in archives.glob("*.deb"):
        # apt would read the escaped colon of an epoch as part of a URL.
        (repository / package.name.replace("%3a", "_")).hardlink_to(package)
    release = f"apt-ftparchive -o APT::FTPArchive::Release::Codename={SUITE} release ."
    script = f"apt-ftparchive packages . >Packages && {release} >../Release && mv ../Release ."
    programs.run("sh", "-c", script, cwd=repository, timeout_seconds=STEP_TIMEOUT_SECONDS, label="apt-ftparchive")
    # This becomes the guest's list, so it must not carry the mirror's password.
    public_sources = [re.sub(r"//[^/ ]*@", "//", line) for line in sources]
    (repository / "sources.list").write_text("".join(f"deb {line}\n" for line in public_sources))


def _sources(settings: Settings) -> list[str]:
    """Return the lines of a sources.list, without their leading `deb`."""
    mirror = settings.debian_mirror or _default_mirror()
    lines = [f"{mirror} {SUITE} main"]
    # Few mirrors carry the security archive, so a chosen mirror is not assumed to.
    security = settings.debian_security_mirror
    if not security and not settings.debian_mirror:
        security = f"{mirror}-security"
    if security:
        lines.append(f"{security} {SUITE}-security main")
    return lines


def _default_mirror() -> str:
    """Return mmdebstrap's default mirror, by stopping it as soon as it has written its sources."""
    with tempfile.TemporaryDirectory() as scratch:
        sources_copy = Path(scratch, "sources")
        hook = f'--setup-hook=cat "$1/etc/apt/sources.list" >{shlex.quote(str(sources_copy))}; false'
        with suppress(HostError):
            programs.run("mmdebstrap", "--variant=extract", hook, SUITE, Path(scratch, "root"))
        match = re.search(r"https?://\S+", sources_copy.read_text()) if sources_copy.exists() else None
    if match is None:
        raise HostError("mmdebstrap named no default Debian mirror. Set HULLBOX_DEBIAN_MIRROR.")
    return match[0].rstrip("/")


def _apt_config(work: Path) -> str:
    options = {
        "Dir::Etc::Main": "/dev/null",
        "Dir::Etc::Parts": work / "empty",
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": work / "empty",
        "Dir::Etc::Preferences": "/dev/null",
        "Dir::Etc::PreferencesParts": work / "empty",
        "Dir::Etc::Trusted": work / "keys.asc",
        "Dir::Etc::TrustedParts": work / "empty",
        "Dir::State": work,
        "Dir::State::Status": work / "status",
        "Dir::Cache": work,
        "APT::Architecture": "amd64",
        "APT::Architectures": "amd64",
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    # The host's own apt knows its proxy, and how it treats its mirror's dates.
    host_options = programs.run(
        "apt-config", "dump", "Acquire::http", "Acquire::https", "Acquire::Check-Valid-Until", "Acquire::Check-Date"
    )
    return host_options + "".join(f'{name} "{value}";\n' for name, value in options.items())


def bootstrap(
    repository: Path, tree: Path, variant: str, packages: Sequence[str], report: Report, *options: str
) -> None:
    """Install packages from the local repository into a new tree. The `extract` variant only unpacks."""
    # A plain name keeps spaces and brackets in the repository's path out of apt's source line.
    with tempfile.TemporaryDirectory(prefix="hullbox-", dir="/run") as link_directory:
        Path(link_directory, "debian").symlink_to(repository)
        programs.run(
            *IN_NAMESPACES,
            "mmdebstrap",
            "--verbose",
            "--mode=root",
            "--architectures=amd64",
            f"--variant={variant}",
            f"--include={','.join(packages)}",
            '--aptopt=APT::Sandbox::User "root"',
            *options,
            SUITE,
            tree,
            f"deb [trusted=yes] copy://{link_directory}/debian ./",
            timeout_seconds=STEP_TIMEOUT_SECONDS,
            on_line=report,
            label="mmdebstrap",
        )


def make_disk(tree: Path, disk: Path, size_bytes: int, *options: str) -> None:
    """Pack a tree into a sparse ext4 image."""
    with disk.open("wb") as file:
        file.truncate(size_bytes)
    programs.run(
        "mkfs.ext4", "-q", "-F", "-m0", "-b4096", *options, "-d", tree, disk, timeout_seconds=STEP_TIMEOUT_SECONDS
    )
