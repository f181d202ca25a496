"""One cluster's objects. Everything blocks."""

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
SAVED, SHARED = "saved", "shared"
INDEX, PACK = ".index", ".pack"
# S3 takes 10,000 parts, so a pack may have 320 GiB.
_PART_BYTES, _PARTS_AT_ONCE = 32 * 1024 * 1024, 3


@contextmanager
def _translated() -> Iterator[None]:
    """Lets FileNotFoundError pass."""
    try:
        yield
    except BaseError as error:
        # The cause names the bucket, which is not for every client to know.
        log.warning("S3 failed: %r", " ".join(str(error).partition("\n\n")[0].split())[:1000])
        raise UnavailableError(
            "The object storage failed, and the server's log has the cause. Try again shortly."
        ) from error


class Bucket:
    def __init__(self, settings: Settings, cluster_id: str) -> None:
        """Credentials and the region come from the AWS_* variables. Each cluster has a prefix of its own."""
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
        """Raise unless it takes a write."""
        self.put("probe", b"")

    def get(self, key: str) -> bytes:
        with _translated():
            return bytes(obstore.get(self._store, key).bytes())

    def get_range(self, key: str, start: int, end: int) -> bytes:
        with _translated():
            return bytes(obstore.get_range(self._store, key, start=start, end=end))

    def put(self, key: str, content: bytes | Iterator[bytes]) -> None:
        try:
            with _translated():
                obstore.put(self._store, key, content, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        except FileNotFoundError:
            raise UnavailableError("The bucket that the server's setting s3_url names does not exist.") from None

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError), _translated():
                obstore.delete(self._store, key)

    def keys(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), _translated():
            return [found["path"] for batch in obstore.list(self._store, folder, chunk_size=1000) for found in batch]
        return []
