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

from hullbox.guest.builds.errors import StepError

_SILENCE_SECONDS = 300
_PIECE_BYTES = 1024 * 1024


def fetch(url: str, checksum: str, directory: str, max_bytes: int) -> str:
    """Save a URL in a directory, with mode 600 and the server's time as Docker does. Return the file's name.

    `checksum` is empty, or has the form `sha256:HEX`.
    """
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = _make_request(parts._replace(netloc=host).geturl(), login)
    name = _file_name(parts.path)
    path = os.path.join(directory, name)
    public_url = f"{parts.scheme}://{host}{parts.path}"  # The login and the query may be secret.
    algorithm = checksum.partition(":")[0] or "sha256"
    digest = hashlib.new(algorithm)
    try:
        with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as reply, open(path, "xb") as file:
            while piece := reply.read(_PIECE_BYTES):
                if file.tell() + len(piece) > max_bytes:
                    raise StepError(f"{public_url} is over the limit of {max_bytes >> 20} MiB")
                digest.update(piece)
                file.write(piece)
            if reply.length:
                raise StepError(f"Cannot download {public_url}: the connection closed before the end")
    except (OSError, http.client.HTTPException) as error:
        raise StepError(f"Cannot download {public_url}: {error}") from None

    if checksum:
        actual_checksum = f"{algorithm}:{digest.hexdigest()}"
        if actual_checksum != checksum:
            raise StepError(f"The checksum of {public_url} is {actual_checksum}, and not {checksum}")
    os.chmod(path, 0o600)
    with contextlib.suppress(ValueError):
        modified_at = email.utils.parsedate_to_datetime(reply.headers.get("Last-Modified", "")).timestamp()
        os.utime(path, (modified_at, modified_at))
    return name


def _make_request(url: str, login: str) -> urllib.request.Request:
    """Build a request that sends the URL's `user[:password]`, but not to wherever it is redirected."""
    request = urllib.request.Request(url, headers={"User-Agent": "hullbox"})
    if login:
        user_and_password = urllib.parse.unquote_to_bytes(login if ":" in login else f"{login}:")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(user_and_password).decode()}")
    return request


def _file_name(url_path: str) -> str:
    name = posixpath.basename(urllib.parse.unquote(url_path).rstrip("/"))
    return "__unnamed__" if name in ("", ".", "..") else name
