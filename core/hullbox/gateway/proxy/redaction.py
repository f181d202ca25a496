"""Takes echoes of secrets out of responses. Free of I/O."""

import base64
import html
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

from hullbox.gateway.policy.refusal import RefusalError

Headers = list[tuple[bytes, bytes]]

# Masking anything shorter would only damage responses.
_SHORTEST_BYTES = 4
_PIECE_BYTES = 64 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_AS_GO_ESCAPES = {code: f"\\u{code:04x}" for code in b"<>&"}


@lru_cache(maxsize=256)
def forms_of(secret: str) -> frozenset[bytes]:
    """As it is, and as it looks in JSON, in HTML, in a URL, and at each offset inside base64."""
    raw, texts = secret.encode(), set()
    # Many servers read a header's bytes as Latin-1.
    for text in (secret, raw.decode("latin-1")):
        texts |= {text, html.escape(text), html.escape(text, quote=False)}
        for in_json in (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]):
            texts |= {in_json, in_json.replace("/", "\\/"), in_json.translate(_AS_GO_ESCAPES)}
    in_urls = {quote(raw), quote(raw, safe=""), quote(raw, safe="!'()*"), quote_plus(raw)}
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + raw).decode()
        # The characters at each end also depend on the bytes beside it.
        inner = encoded[-(-offset * 4 // 3) : (offset + len(raw)) * 4 // 3]
        texts |= {inner, inner.replace("+", "-").replace("/", "_"), inner.replace("/", "\\/")}
        in_urls |= {quote(inner), quote(inner, safe="")}
    texts.add(base64.b64encode(raw).decode())
    for encoded in (*in_urls, "".join(f"%{byte:02X}" for byte in raw)):
        texts |= {encoded, re.sub("%..", lambda escape: escape[0].lower(), encoded)}
    return frozenset(form for text in texts if len(form := text.encode()) >= _SHORTEST_BYTES)


def _echoes(form: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each, with those that overlap as one."""
    start = data.find(form)
    while start >= 0:
        end = start + len(form)
        if start < (following := data.find(form, start + 1)) < end:
            # It repeats. Searching anew at each step would compare the whole form each time.
            step = form[start - following :]
            while data.startswith(step, end):
                end += len(step)
            following = data.find(form, end - len(form) + 1)
        yield start, end
        start = following


class SecretRedactor:
    """For one response. An echo becomes as many asterisks, so lengths stay true. With no secrets it changes nothing."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for secret in secrets for form in forms_of(secret)}
        self._held = self._held_masked = b""
        self._inflater: zlib._Decompress | None = None
        self._has_body = False

    def fields(self, headers: Headers) -> Headers:
        if not self._forms:
            return headers
        # HTTP/2 turns a name to lower case.
        return [
            (name, self.mask(value))
            for name, value in headers
            if not any(form.lower() in name.lower() for form in self._forms)
        ]

    def head(self, status: int, headers: Headers) -> Headers:
        """Raises if the body will come in a form that cannot be searched."""
        if not self._forms:
            return headers
        if status == 206:
            raise RefusalError(502, "the server sent a range, which could hold part of a credential")

        def codings(field: bytes) -> list[bytes]:
            values = b",".join(value for name, value in headers if name.lower() == field).lower().split(b",")
            return [coding for value in values if (coding := value.strip()) not in (b"", b"identity")]

        content = codings(b"content-encoding")
        if content not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]) or codings(b"grpc-encoding"):
            raise RefusalError(502, "the server's reply is in an encoding that cannot be checked for credentials")
        dropped = {b"accept-ranges"}
        if content:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            dropped |= {b"content-encoding", b"content-length"}
        return self.fields([(name, value) for name, value in headers if name.lower() not in dropped])

    def body(self, data: bytes) -> Iterator[bytes]:
        """Holds back only what could be the start of an echo, so that streams are not delayed."""
        for piece in self._decoded(data):
            if not self._forms:
                yield piece
                continue
            joined = self._held + piece
            masked, cut = self._masked(joined, self._held_masked + piece), self._unfinished_from(joined)
            self._held, self._held_masked = joined[cut:], masked[cut:]
            if cut:
                yield masked[:cut]

    def end(self) -> bytes:
        if self._inflater and self._has_body and not self._inflater.eof:
            raise RefusalError(502, "the server's compressed reply was cut short")
        # Masking the start of an echo would tell a guest that its guess at that start was right.
        return self._held_masked

    def mask(self, data: bytes) -> bytes:
        return self._masked(data, data)

    def _masked(self, original: bytes, shown: bytes) -> bytes:
        """Only the original is searched, or masking one secret would hide another that overlaps it."""
        masked = bytearray(shown)
        for form in self._forms:
            for start, end in _echoes(form, original):
                masked[start:end] = b"*" * (end - start)
        return bytes(masked)

    def _unfinished_from(self, data: bytes) -> int:
        cut, view = len(data), memoryview(data)
        for form in self._forms:
            start = max(len(data) - len(form) + 1, 0)
            while (start := data.find(form[:1], start, cut)) >= 0 and not form.startswith(view[start:]):
                start += 1
            cut = start if start >= 0 else cut
        return cut

    def _decoded(self, data: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            yield data
            return
        more = bool(data)
        self._has_body |= more
        while more:
            if self._inflater.eof:
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._inflater.decompress(data, _PIECE_BYTES)
            except zlib.error:
                raise RefusalError(502, "the server's compressed reply is damaged") from None
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            more = bool(data) or (len(piece) == _PIECE_BYTES and not self._inflater.eof)
            yield piece
