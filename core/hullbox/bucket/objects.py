"""Reads and writes one cluster's objects in S3."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, UnavailableError

log = logging.getLogger(__name__)
# A key begins with one of these: SAVED for a snapshot, and SHARED for a file that Hullbox builds itself.
SAVED = "saved"
SHARED = "shared"
# A key ends with one of these.
INDEX = ".index"
PACK = ".pack"
# S3 takes 10,000 parts, so a pack may have 320 GiB.
_PART_BYTES = 32 * 1024 * 1024
_PARTS_AT_ONCE = 3


@contextmanager
def _translate_s3_errors() -> Iterator[None]:
    """Turn a failure of S3 into `UnavailableError`. The `FileNotFoundError` for a missing object passes unchanged."""
    try:
        yield
    except BaseError as error:
        # The cause names the bucket, which is not for every client to know.
        first_paragraph = str(error).partition("\n\n")[0]
        log.warning("S3 failed: %r", " ".join(first_paragraph.split())[:1000])
        raise UnavailableError(
            "The object storage failed, and the server's log has the cause. Try again shortly."
        ) from error


class Bucket:
    """Gives access to the objects under one cluster's own prefix in the bucket that the setting `s3_url` names.

    The credentials and the region come from the AWS_* variables. Reading a missing object raises `FileNotFoundError`.
    """

    def __init__(self, settings: Settings, cluster_id: str) -> None:
        try:
            self._store = S3Store.from_url(
                f"{settings.s3_url}/{cluster_id}",
                config={"endpoint": settings.s3_endpoint} if settings.s3_endpoint else None,
                client_options={
                    "allow_http": (settings.s3_endpoint or "").startswith("http://"),
                    "connect_timeout": timedelta(seconds=5),
                    "timeout": timedelta(seconds=60),
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
            )
        except (BaseError, ValueError) as error:
            raise HostError(f"Cannot use the bucket that s3_url names: {str(error).splitlines()[0]}") from None

    def check(self) -> None:
        """Raise `UnavailableError` unless the bucket accepts a write."""
        self.put("probe", b"")

    def get(self, key: str) -> bytes:
        with _translate_s3_errors():
            return bytes(obstore.get(self._store, key).bytes())

    def size(self, key: str) -> int:
        with _translate_s3_errors():
            return obstore.head(self._store, key)["size"]

    def get_range(self, key: str, start: int, end: int) -> bytes:
        with _translate_s3_errors():
            return bytes(obstore.get_range(self._store, key, start=start, end=end))

    def put(self, key: str, content: bytes | Iterator[bytes]) -> None:
        try:
            with _translate_s3_errors():
                obstore.put(self._store, key, content, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        except FileNotFoundError:
            raise UnavailableError("The bucket that the server's setting s3_url names does not exist.") from None

    def delete(self, keys: Collection[str]) -> None:
        """Delete those of the objects that exist."""
        for key in keys:
            with suppress(FileNotFoundError), _translate_s3_errors():
                obstore.delete(self._store, key)

    def keys(self, prefix: str) -> list[str]:
        """List the keys under SAVED or SHARED."""
        try:
            with _translate_s3_errors():
                pages = obstore.list(self._store, prefix, chunk_size=1000)
                return [entry["path"] for page in pages for entry in page]
        except FileNotFoundError:
            return []
