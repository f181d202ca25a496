"""Masks the credentials that a server echoes in a response, so that the guest never sees them. It does no I/O."""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hullbox.domain.network.secret_forms import forms_of
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.http_proxy.headers import Headers

_PIECE_BYTES = 64 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_REST_OF_TOKEN = re.compile(rb"[\w.%-]*")
_REST_OF_ENCODED_TOKEN = re.compile(rb"[\w%+/\\-]*")


def _occurrences(form: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each occurrence of the form. Those that overlap count as one."""
    start = data.find(form)
    while start >= 0:
        end = start + len(form)
        following = data.find(form, start + 1)
        if start < following < end:
            # The form overlaps itself. Searching anew at each step would compare the whole form each time.
            step = form[start - following :]
            while data.startswith(step, end):
                end += len(step)
            following = data.find(form, end - len(form) + 1)
        yield start, end
        start = following


class _TokenEcho(NamedTuple):
    """Locates the echo of a token in some data."""

    start: int
    """This is negative if the echo began in an earlier chunk."""
    end: int
    rest: re.Pattern[bytes]
    """This matches whatever can continue the echo."""


class SecretRedactor:
    """Masks secrets in one response. With no secrets it changes nothing.

    Call `begin_response`, then `redact_body` for each chunk, and then `end_body`. An echo becomes as many asterisks
    as it has bytes, so the body's length stays true.

    Any JWT that begins with one of `token_prefixes` is masked too. The server may have stored an earlier token, or that
    of another sandbox, which is still valid although the gateway does not have it.
    """

    def __init__(self, secrets: Iterable[str], token_prefixes: Iterable[str] = ()) -> None:
        self._rest_by_prefix = {
            form: _REST_OF_TOKEN if form == prefix.encode() else _REST_OF_ENCODED_TOKEN
            for prefix in token_prefixes
            for form in forms_of(prefix)
        }
        self._forms = {form for secret in secrets for form in forms_of(secret)}.union(self._rest_by_prefix)
        self._unfinished_tokens: set[re.Pattern[bytes]] = set()
        # The end of the body so far is held back if it could be the start of an echo.
        self._held = b""
        self._held_masked = b""
        self._decompressor: zlib._Decompress | None = None
        self._has_body = False

    def begin_response(self, status: int, headers: Headers) -> Headers:
        """Return the headers for the guest. Refuse a response whose body comes in a form that cannot be searched."""
        if not self._forms:
            return headers
        if status == 206:
            raise EgressRefusalError(502, "the server sent a range, which could hold part of a credential")
        encodings = _encodings(headers, b"content-encoding")
        if encodings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]) or _encodings(headers, b"grpc-encoding"):
            raise EgressRefusalError(502, "the server's reply is in an encoding that cannot be checked for credentials")
        dropped = {b"accept-ranges"}
        if encodings:
            self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            dropped |= {b"content-encoding", b"content-length"}
        return self.redact_headers([(name, value) for name, value in headers if name.lower() not in dropped])

    def redact_headers(self, headers: Headers) -> Headers:
        """Mask the values, and drop any header that has a secret in its name."""
        if not self._forms:
            return headers
        # Names are compared in lower case, since HTTP/2 turns them to that.
        return [
            (name, self.mask(value))
            for name, value in headers
            if not any(form.lower() in name.lower() for form in self._forms)
        ]

    def redact_body(self, data: bytes) -> Iterator[bytes]:
        """Yield the masked chunk. Only what could be the start of an echo is held back, so streams are not delayed."""
        for piece in self._decompressed(data):
            if not self._forms:
                yield piece
                continue
            original = self._held + piece
            tokens = self._find_tokens(original, self._unfinished_tokens)
            masked = self._masked(original, self._held_masked + piece, tokens)
            cut = self._start_of_partial_echo(original)
            self._unfinished_tokens = {token.rest for token in tokens if token.start < cut <= token.end}
            self._held = original[cut:]
            self._held_masked = masked[cut:]
            if cut:
                yield masked[:cut]

    def end_body(self) -> bytes:
        """Return the bytes that were held back."""
        if self._decompressor and self._has_body and not self._decompressor.eof:
            raise EgressRefusalError(502, "the server's compressed reply was cut short")
        # Masking the start of an echo would tell a guest that its guess at that start was right.
        return self._held_masked

    def mask(self, data: bytes) -> bytes:
        """Mask a value that is complete in itself."""
        return self._masked(data, data, self._find_tokens(data, ()))

    def _find_tokens(self, data: bytes, unfinished: Iterable[re.Pattern[bytes]]) -> list[_TokenEcho]:
        """Find the rest of the tokens that an earlier chunk left unfinished, and those that begin in this data."""
        tokens = [_TokenEcho(-1, _end_of_match(rest, data, 0), rest) for rest in unfinished]
        for prefix, rest in self._rest_by_prefix.items():
            end = 0
            while (start := data.find(prefix, end)) >= 0:
                end = _end_of_match(rest, data, start + len(prefix))
                tokens.append(_TokenEcho(start, end, rest))
        return tokens

    def _masked(self, original: bytes, partly_masked: bytes, tokens: list[_TokenEcho]) -> bytes:
        """Only the original is searched, or masking one secret would hide another that overlaps it."""
        masked = bytearray(partly_masked)
        for form in self._forms:
            for start, end in _occurrences(form, original):
                masked[start:end] = b"*" * (end - start)
        for token in tokens:
            start = max(token.start, 0)
            masked[start : token.end] = b"*" * (token.end - start)
        return bytes(masked)

    def _start_of_partial_echo(self, data: bytes) -> int:
        """Return the first position from which the rest of the data is the start of a form, or else its length."""
        earliest = len(data)
        view = memoryview(data)
        for form in self._forms:
            first_byte = form[:1]
            start = data.find(first_byte, max(len(data) - len(form) + 1, 0), earliest)
            while start >= 0 and not form.startswith(view[start:]):
                start = data.find(first_byte, start + 1, earliest)
            if start >= 0:
                earliest = start
        return earliest

    def _decompressed(self, data: bytes) -> Iterator[bytes]:
        """Yield the data in pieces of a bounded size, however far it expands."""
        if self._decompressor is None:
            yield data
            return
        has_more = bool(data)
        self._has_body |= has_more
        while has_more:
            if self._decompressor.eof:  # A gzip body may have several members.
                self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._decompressor.decompress(data, _PIECE_BYTES)
            except zlib.error:
                raise EgressRefusalError(502, "the server's compressed reply is damaged") from None
            data = self._decompressor.unused_data if self._decompressor.eof else self._decompressor.unconsumed_tail
            has_more = bool(data) or (len(piece) == _PIECE_BYTES and not self._decompressor.eof)
            yield piece


def _end_of_match(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    match = pattern.match(data, start)
    return match.end() if match else start


def _encodings(headers: Headers, wanted: bytes) -> list[bytes]:
    """Return the encodings in a header, with any repeats, and without `identity`."""
    joined = b",".join(value for name, value in headers if name.lower() == wanted)
    encodings = [item.strip() for item in joined.lower().split(b",")]
    return [encoding for encoding in encodings if encoding not in (b"", b"identity")]
