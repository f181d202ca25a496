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
# Debian's public archive keys travel with us, because older hosts' keyrings predate the suite.
_KEYS = Path(__file__).with_name("debian-archive-keys.asc")
STEP_TIMEOUT_SECONDS = 2 * 3600
# In namespaces of its own, a killed build leaves no process and no mount behind.
CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")


def download(settings: Settings, packages: Sequence[str], repository: Path, report: Report) -> None:
    """Fetch the packages and all they need, with signatures checked. A repeated call resumes."""
    work = repository.with_name(repository.name + ".incomplete")
    for folder in ("lists/partial", "archives/partial", "empty"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    # What another repository here has need not be fetched again.
    for package in repository.parent.glob("debian-*/*.deb"):
        with suppress(OSError):
            (work / "archives" / re.sub(r"_(\d+)_(.*_)", r"_\1%3a\2", package.name)).hardlink_to(package)
    sources = _sources(settings)
    (work / "status").touch()
    (work / "keys.asc").write_bytes(_KEYS.read_bytes())
    (work / "sources.list").write_text("".join(f"deb {line}\n" for line in sources))
    (work / "apt.conf").write_text(_apt_config(work))
    try:
        for arguments in (
            ("update", "--error-on=any"),
            ("autoclean",),
            ("install", "--download-only", "--yes", "?essential", *packages),
        ):
            programs.run(
                *CONTAINED,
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
            "HULLBOX_DOWNLOADS_DIR a folder filled by `hullbox setup --download-only` elsewhere."
        ) from None

    report("Indexing")
    done = work / "repository"
    files.remove_tree(done)
    done.mkdir()
    for package in (work / "archives").glob("*.deb"):
        # apt would read the escaped colon of an epoch as part of a URL.
        (done / package.name.replace("%3a", "_")).hardlink_to(package)
    release = f"apt-ftparchive -o APT::FTPArchive::Release::Codename={SUITE} release ."
    script = f"apt-ftparchive packages . >Packages && {release} >../Release && mv ../Release ."
    programs.run("sh", "-c", script, cwd=done, timeout_seconds=STEP_TIMEOUT_SECONDS, label="apt-ftparchive")
    # This becomes the guest's list, so it must not carry the mirror's password.
    public = [re.sub(r"//[^/ ]*@", "//", line) for line in sources]
    (done / "sources.list").write_text("".join(f"deb {line}\n" for line in public))
    files.publish(done, repository)
    files.remove_tree(work)


def _sources(settings: Settings) -> list[str]:
    mirror = settings.debian_mirror or _default_mirror()
    lines = [f"{mirror} {SUITE} main"]
    # Few mirrors carry the security archive, so a chosen mirror is not assumed to.
    security = settings.debian_security_mirror or (None if settings.debian_mirror else f"{mirror}-security")
    if security:
        lines.append(f"{security} {SUITE}-security main")
    return lines


def _default_mirror() -> str:
    """Ask mmdebstrap, by stopping it as soon as it has written its sources."""
    with tempfile.TemporaryDirectory() as scratch:
        seen = Path(scratch, "sources")
        hook = f'--setup-hook=cat "$1/etc/apt/sources.list" >{shlex.quote(str(seen))}; false'
        with suppress(HostError):
            programs.run("mmdebstrap", "--variant=extract", hook, SUITE, Path(scratch, "root"))
        match = re.search(r"https?://\S+", seen.read_text()) if seen.exists() else None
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
    inherited = programs.run(
        "apt-config", "dump", "Acquire::http", "Acquire::https", "Acquire::Check-Valid-Until", "Acquire::Check-Date"
    )
    return inherited + "".join(f'{name} "{value}";\n' for name, value in options.items())


def bootstrap(
    repository: Path, tree: Path, variant: str, packages: Sequence[str], report: Report, *options: str
) -> None:
    """Install packages from the local repository into a new tree. The `extract` variant only unpacks."""
    # A plain name keeps spaces and brackets in the repository's path out of apt's source line.
    with tempfile.TemporaryDirectory(prefix="hullbox-", dir="/run") as plain:
        Path(plain, "debian").symlink_to(repository)
        programs.run(
            *CONTAINED,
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
            f"deb [trusted=yes] copy://{plain}/debian ./",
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
