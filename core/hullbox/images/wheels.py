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


def download(lock: Path, folder: Path, report: Report) -> None:
    """Fetch with the host's pip, which knows the host's index and proxy. A repeated call resumes."""
    work = folder.with_name(folder.name + ".incomplete")
    work.mkdir(parents=True, exist_ok=True)
    # pip checks the hash of a wheel that is already here, and does not fetch it again.
    earlier = [wheel for wheel in folder.parent.glob("wheels-*/*.whl") if wheel.parent != work]
    pins = {line.split()[0].replace("-", "_") for line in lock.read_text().splitlines() if "==" in line}
    for wheel in earlier:
        if "==".join(wheel.name.lower().split("-")[:2]) in pins:
            with suppress(OSError):
                (work / wheel.name).hardlink_to(wheel)
    try:
        programs.run(
            *(sys.executable, "-m", "pip", "download", "--no-deps", "--require-hashes", "--only-binary=:all:"),
            *("--no-cache-dir", "--no-input", "--progress-bar=off", "--disable-pip-version-check"),
            f"--python-version={_GUEST_PYTHON}",
            *(f"--platform={platform}" for platform in _PLATFORMS),
            *("--requirement", lock, "--dest", work),
            timeout_seconds=_TIMEOUT_SECONDS,
            on_line=report,
            label="Downloading Python packages with pip",
        )
    except HostError as error:
        raise HostError(
            f"{error}\nBehind a proxy, set https_proxy. PIP_INDEX_URL names another index, and HULLBOX_DOWNLOADS_DIR "
            "a folder filled by `hullbox setup --download-only` elsewhere. HULLBOX_CODE_INTERPRETER=small needs only "
            "Debian's packages."
        ) from None
    files.publish(work, folder)
