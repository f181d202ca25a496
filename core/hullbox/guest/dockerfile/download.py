"""Downloads the URL of a Dockerfile's ADD. It runs in the guest, so the build's network policy applies."""

import base64
import contextlib
import email.utils
import hashlib
import http.client
import os
import posixpath
import urllib.parse
import urllib.request

from hullbox.guest.builds.unpacking import StepError

_SILENCE_SECONDS = 300
_PIECE_BYTES = 1024 * 1024


def fetch(url: str, checksum: str, folder: str, max_bytes: int) -> str:
    """Save a URL in a folder, with mode 600 and the server's time as Docker does. Return the file's name."""
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "hullbox"})
    if login:
        basic = base64.b64encode(urllib.parse.unquote_to_bytes(login if ":" in login else f"{login}:")).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    name = posixpath.basename(urllib.parse.unquote(parts.path).rstrip("/"))
    name = "__unnamed__" if name in ("", ".", "..") else name
    path, algorithm = os.path.join(folder, name), checksum.partition(":")[0] or "sha256"
    digest, shown = hashlib.new(algorithm), f"{parts.scheme}://{host}{parts.path}"
    try:
        with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as reply, open(path, "xb") as file:
            while piece := reply.read(_PIECE_BYTES):
                if file.tell() + len(piece) > max_bytes:
                    raise StepError(f"{shown} is over the limit of {max_bytes >> 20} MiB")
                digest.update(piece)
                file.write(piece)
            if reply.length:
                raise StepError(f"Cannot download {shown}: the connection closed before the end")
    except (OSError, http.client.HTTPException) as error:
        raise StepError(f"Cannot download {shown}: {error}") from None
    if checksum and checksum != (found := f"{algorithm}:{digest.hexdigest()}"):
        raise StepError(f"The checksum of {shown} is {found}, and not {checksum}")
    os.chmod(path, 0o600)
    with contextlib.suppress(ValueError):
        changed_at = email.utils.parsedate_to_datetime(reply.headers.get("Last-Modified", "")).timestamp()
        os.utime(path, (changed_at, changed_at))
    return name
