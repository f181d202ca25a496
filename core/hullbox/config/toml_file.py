"""Reads a TOML file that an operator has written."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from hullbox.domain.errors import HostError

MAX_CONFIG_BYTES = 1024 * 1024


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """Return the file's tables, or raise `HostError`. `kind` says in the message what the file is."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise HostError(f"The {kind} {path} is over {MAX_CONFIG_BYTES} bytes.")
        # Windows editors add a byte-order mark, and some save as UTF-16.
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(raw.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise HostError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except UnicodeError:
        raise HostError(f"The {kind} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise HostError(f"The {kind} {path} is not valid TOML: {error}.") from None
