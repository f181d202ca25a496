#!/usr/bin/python3 -IS
"""Lets pip upgrade, downgrade and remove the Python packages that Debian has installed. It runs in the guest.

pip needs a RECORD of a package's files, which Debian leaves out, and the right to write in its directories.
Set-up runs this once, and apt runs it after each change.
"""

import csv
import glob
import os

_PACKAGES = "/usr/lib/python3/dist-packages/"


def main() -> None:
    unrecorded = set()
    for folder in glob.glob(f"{_PACKAGES}*.dist-info"):
        names = os.listdir(folder)
        if names == ["RECORD"]:  # apt has removed the rest.
            os.unlink(f"{folder}/RECORD")
            os.rmdir(folder)
        elif "RECORD" not in names:
            unrecorded.add(folder)
    for listing in glob.glob("/var/lib/dpkg/info/*.list") if unrecorded else ():
        with open(listing, errors="surrogateescape") as file:
            paths = file.read().splitlines()
        folders = unrecorded.intersection(paths)
        for folder in folders:
            # If one Debian package holds several of pip's, it is unknown which files belong to which.
            _write_record(folder, paths, _PACKAGES if len(folders) == 1 else f"{folder}/")
    for folder, _, _ in os.walk(_PACKAGES):
        if os.stat(folder).st_mode & 0o777 != 0o777:
            os.chmod(folder, 0o777)


def _write_record(folder: str, paths: list[str], prefix: str) -> None:
    files = [path for path in paths if path.startswith(prefix) and (os.path.islink(path) or os.path.isfile(path))]
    with open(f"{folder}/RECORD", "w", newline="", errors="surrogateescape") as record:
        csv.writer(record).writerows((path.removeprefix(_PACKAGES), "", "") for path in [*files, record.name])


if __name__ == "__main__":
    main()
