"""Lists the ways in which a secret is commonly written, for whatever has to mask it."""

import base64
import html
import json
import math
import re
from functools import lru_cache
from urllib.parse import quote, quote_plus

# Masking anything shorter would only damage the text around it.
_MIN_FORM_BYTES = 4
_AS_GO_ESCAPES = {code: f"\\u{code:04x}" for code in b"<>&"}


@lru_cache(maxsize=256)
def forms_of(secret: str) -> frozenset[bytes]:
    """Return the secret as it is, and as it looks in JSON, in HTML, in a URL, and at each offset inside base64."""
    raw = secret.encode()
    texts = set()
    # Many servers read a header's bytes as Latin-1.
    for text in (secret, raw.decode("latin-1")):
        texts |= {text, html.escape(text), html.escape(text, quote=False)}
        for in_json in (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]):
            texts |= {in_json, in_json.replace("/", "\\/"), in_json.translate(_AS_GO_ESCAPES)}
    in_urls = {quote(raw), quote(raw, safe=""), quote(raw, safe="!'()*"), quote_plus(raw)}
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + raw).decode()
        # The characters at each end also depend on the bytes beside it.
        inner = encoded[math.ceil(offset * 4 / 3) : (offset + len(raw)) * 4 // 3]
        texts |= {inner, inner.replace("+", "-").replace("/", "_"), inner.replace("/", "\\/")}
        in_urls |= {quote(inner), quote(inner, safe="")}
    texts.add(base64.b64encode(raw).decode())
    for encoded in (*in_urls, "".join(f"%{byte:02X}" for byte in raw)):
        texts |= {encoded, re.sub("%..", lambda escape: escape[0].lower(), encoded)}
    forms = (text.encode() for text in texts)
    return frozenset(form for form in forms if len(form) >= _MIN_FORM_BYTES)
