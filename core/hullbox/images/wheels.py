"""Downloads the wheels of a hash-locked list, for the guest's Python."""

import sys
from contextlib import suppress
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.images.cache import Report

_TIMEOUT_SECONDS = 2 * 3600
_GUEST_PYTHON = "3.13"
_GUEST_GLIBC_MINOR = 41
# pip takes each platform literally, so every older one that the guest can run is named too.
_PLATFORMS = ("manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(5, _GUEST_GLIBC_MINOR + 1)))


def download(lock: Path, directory: Path, report: Report) -> None:
    """Fetch the wheels with the host's pip, which knows the host's index and proxy. A repeated call resumes."""
    work = directory.with_name(directory.name + ".incomplete")
    work.mkdir(parents=True, exist_ok=True)
    _reuse_earlier_downloads(lock, work)
    try:
        programs.run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--require-hashes",
            "--only-binary=:all:",
            "--no-cache-dir",
            "--no-input",
            "--progress-bar=off",
            "--disable-pip-version-check",
            f"--python-version={_GUEST_PYTHON}",
            *(f"--platform={platform}" for platform in _PLATFORMS),
            "--requirement",
            lock,
            "--dest",
            work,
            timeout_seconds=_TIMEOUT_SECONDS,
            on_line=report,
            label="Downloading Python packages with pip",
        )
    except HostError as error:
        raise HostError(
            f"{error}\nBehind a proxy, set https_proxy. PIP_INDEX_URL names another index, and HULLBOX_DOWNLOADS_DIR "
            "a directory filled by `hullbox setup --download-only` elsewhere. For the code interpreter, "
            "HULLBOX_CODE_INTERPRETER=small needs only Debian's packages."
        ) from None
    files.publish(work, directory)


def _reuse_earlier_downloads(lock: Path, work: Path) -> None:
    """Link the wanted wheels of other downloads into `work`. pip checks their hashes, and does not fetch them again."""
    earlier_wheels = [wheel for wheel in work.parent.glob("wheels-*/*.whl") if wheel.parent != work]
    pins = {line.split()[0].replace("-", "_") for line in lock.read_text().splitlines() if "==" in line}
    for wheel in earlier_wheels:
        name_and_version = wheel.name.lower().split("-")[:2]
        if "==".join(name_and_version) in pins:
            with suppress(OSError):
                (work / wheel.name).hardlink_to(wheel)
