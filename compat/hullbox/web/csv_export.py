"""Writes rows as CSV (RFC 4180) in which users' text stays text when a spreadsheet opens the file.

A spreadsheet runs a cell that starts with `=`, `+`, `-` or `@` as a formula, even if the cell is quoted. Such text gets
an apostrophe in front. A spreadsheet that is set to split at semicolons or tabs ignores our quotes, and so starts a new
cell after each of those and after each line end. The text that follows them is therefore treated in the same way.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from starlette.responses import Response

from hullbox.web.timestamps import timestamp

Cell = str | int | float | bool | datetime | None
"""Only a `str` is taken for users' text. None is an empty cell."""

MEDIA_TYPE = "text/csv; charset=utf-8"
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel reads the file in the system's legacy encoding.
_AFTER_SEPARATOR = re.compile(r"(?<=[;\t\r\n])")
_FORMULA_SIGNS = frozenset("=+-@")
_COLUMN_NAME = re.compile(r"[a-z][a-z0-9_.]*")


def csv_header(columns: Sequence[str]) -> bytes:
    """Return the start of a file, which is the byte order mark and the line of the columns' names."""
    names = (name if _COLUMN_NAME.fullmatch(name) else _quote(name) for name in columns)
    return f"{_BYTE_ORDER_MARK}{','.join(names)}\r\n".encode()


def csv_rows(rows: Iterable[Sequence[Cell]]) -> bytes:
    """Return one line for each row. A streamed reply calls this for each batch, after `csv_header`."""
    return "".join(",".join(map(_format_cell, row)) + "\r\n" for row in rows).encode()


def download_headers(file_name: str) -> dict[str, str]:
    """Return the headers that make a browser save the reply under this name, which must not come from a user."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"', "X-Content-Type-Options": "nosniff"}


def csv_response(file_name: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Response:
    """Return a reply that holds a whole table."""
    return Response(csv_header(columns) + csv_rows(rows), media_type=MEDIA_TYPE, headers=download_headers(file_name))


def _format_cell(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case str():
            return _quote(cell)
        case bool():
            return "true" if cell else "false"
        case datetime():
            return timestamp(cell.astimezone(UTC))
        case _:
            return str(cell)


def _quote(text: str) -> str:
    # Spreadsheets drop a NUL or stop at it, and UTF-8 has no form for half of a surrogate pair.
    text = re.sub("[\0\ud800-\udfff]", "\ufffd", text)
    guarded = "".join("'" + part if _starts_formula(part) else part for part in _AFTER_SEPARATOR.split(text))
    return '"' + guarded.replace('"', '""') + '"'


def _starts_formula(text: str) -> bool:
    """Say whether a formula's sign comes first, apart from the blanks, controls and quotes that an import may strip."""
    for character in text:
        if character != '"' and unicodedata.category(character)[0] not in "CZ":
            # East Asian versions of Excel also take the signs' full-width forms.
            return unicodedata.normalize("NFKC", character)[0] in _FORMULA_SIGNS
    return False
