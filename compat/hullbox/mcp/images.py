"""Turns a guest's pictures into image content, which a model can look at."""

import base64
import re

from mcp import types

MAX_IMAGE_BYTES = 512 * 1024
"""The images of one result have this size in all. The official client refuses an event of over 1 MiB."""
MAX_IMAGES = 8

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def image_type(data: bytes) -> str | None:
    """Return the media type of the image that starts with these bytes, or None if models do not read its format."""
    return next((media_type for media_type, signature in _SIGNATURES.items() if signature.match(data)), None)


def image_content(data: bytes, media_type: str) -> types.ImageContent:
    return types.ImageContent(data=base64.b64encode(data).decode(), mime_type=media_type)
