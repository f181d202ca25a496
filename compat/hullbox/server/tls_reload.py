"""Replaces the server's certificate while it runs. New connections get the new one, and open ones are not touched.

A replica watches the certificate itself. On one machine only root may be able to read the key, so the supervisor
watches it and keeps a `SharedCertificate`, and the front end watches that.
"""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hullbox.domain.errors import HostError
from hullbox.host import certificates, linux
from hullbox.server.tls import CertificateSource
from hullbox.tasks.controllers import Controllers

log = logging.getLogger(__name__)
# Reading the files again finds every kind of change, including a new target for any symbolic link in their paths.
POLL_SECONDS = 2.0


class CertificateWatcher:
    """Reads a source again and again, and passes on each new certificate. It starts from the one in `pem`."""

    def __init__(self, source: CertificateSource, pem: str, on_change: Callable[[str], None]) -> None:
        self._source = source
        self._pem = pem
        self._on_change = on_change
        self._last_failure = ""
        self._logged_failure = ""

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Check the source for as long as the block runs."""
        controllers = Controllers()
        controllers.repeat(POLL_SECONDS, "check the TLS certificate", self.check)
        try:
            yield
        finally:
            await controllers.stop()

    async def check(self) -> None:
        try:
            pem = await asyncio.to_thread(self._source)
        except HostError as error:
            self._report(str(error))
            return
        self._last_failure = self._logged_failure = ""
        if pem != self._pem:
            self._on_change(pem)
            self._pem = pem

    def _report(self, failure: str) -> None:
        """Log a failure once, when it is seen for the second time. At the first, a renewal may be half done."""
        if failure == self._last_failure and failure != self._logged_failure:
            log.error("The server keeps its present TLS certificate. %s", failure)
            self._logged_failure = failure
        self._last_failure = failure


class ServedCertificate:
    """Holds the certificate that the front end shows. `context` always makes its handshakes with the latest one."""

    def __init__(self, pem: str) -> None:
        self.pem = pem
        self._latest_context = certificates.server_context(pem)
        self.context = certificates.server_context(pem)
        # Loading into one context again would keep an earlier key of another type. OpenSSL makes this call in every
        # handshake, even if the client names no server.
        self.context.sni_callback = self._use_latest_context

    def replace(self, pem: str) -> None:
        self._latest_context = certificates.server_context(pem)
        self.pem = pem
        expiry = certificates.expiry_of(pem)
        log.info("Serving a new TLS certificate, which expires on %s", expiry.date() if expiry else "an unknown date")

    def _use_latest_context(
        self, connection: ssl.SSLSocket | ssl.SSLObject, server_name: str | None, context: ssl.SSLContext
    ) -> None:
        connection.context = self._latest_context


class SharedCertificate:
    """Passes the latest key and chain from the supervisor to the front end, through a file that is only in memory.

    The supervisor keeps the file open, so a front end that is restarted finds the latest certificate in it too.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def create(cls, pem: str) -> "SharedCertificate":
        shared = cls(linux.memfd_create("certificate"))
        shared.write(pem)
        return shared

    def write(self, pem: str) -> None:
        # A zero byte marks the end, so that one call replaces the text even with a shorter one.
        os.pwrite(self.descriptor, pem.encode() + b"\0", 0)

    def read(self) -> str:
        """Return the key and the chain. Neither process waits for the other, so this reads until two reads agree."""
        content = self._read_once()
        while content != (again := self._read_once()):
            content = again
        return content.partition(b"\0")[0].decode()

    def close(self) -> None:
        os.close(self.descriptor)

    def _read_once(self) -> bytes:
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)
