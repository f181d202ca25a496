"""Tests that exported CSV reads back as it was written, and that no text in it can start a formula."""

import csv
import io
import random
from datetime import datetime, timedelta, timezone

import pytest

from hullbox.web.csv_export import csv_header, csv_response, csv_rows


def read(data, delimiter=","):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter))


@pytest.mark.parametrize(
    "text",
    ["plain", "", 'say "hi", twice', "two\r\nlines\n", "a-b=c@d", "Zoë 日本語 🙂", " padded ", "'quoted'", "a;b"],
)
def test_harmless_text_reads_back_unchanged(text):
    assert read(csv_rows([[text, "next"]])) == [[text, "next"]]


@pytest.mark.parametrize("lead", ["", " ", "\x01", "\x1b \x7f", "\u00a0", "\u200b", "\ufeff", "\u3000", '"'])
@pytest.mark.parametrize("sign", "=+-@\uff1d\uff0b\uff0d\uff20")
def test_a_formula_gets_an_apostrophe(lead, sign):
    assert read(csv_rows([[f"{lead}{sign}SUM(A1)"]])) == [[f"'{lead}{sign}SUM(A1)"]]


@pytest.mark.parametrize("separator", [";", "\t", "\r", "\n", "\r\n"])
def test_so_does_a_formula_after_another_separator(separator):
    assert read(csv_rows([[f"{separator}=1", f"a{separator} =1"]])) == [[f"{separator}'=1", f"a{separator}' =1"]]


def test_no_random_text_starts_a_formula_whichever_separator_the_reader_uses():
    rng = random.Random(1)
    for _ in range(500):
        row = ["".join(rng.choices('=+-@ \t\r\n;,"a\x01é', k=rng.randrange(8))) for _ in range(3)]
        data = csv_rows([row])
        assert [[cell.replace("'", "") for cell in line] for line in read(data)] == [row]
        for delimiter in ",;\t":
            cells = [cell.lstrip(' \t\r\n\x01"') for line in read(data, delimiter) for cell in line]
            assert not any(cell.startswith(tuple("=+-@")) for cell in cells), (row, delimiter)


def test_characters_that_a_file_cannot_hold_are_replaced():
    assert read(csv_rows([["\0=1", "\ud800"]])) == [["\ufffd=1", "\ufffd"]]


def test_other_values_are_not_quoted_or_guarded():
    moment = datetime(2030, 1, 2, 4, tzinfo=timezone(timedelta(hours=1)))
    assert csv_rows([[-1, 0.25, True, None, moment]]) == b"-1,0.25,true,,2030-01-02T03:00:00.000000Z\r\n"


def test_a_column_that_a_user_has_named_is_guarded_too():
    assert csv_header(["team", "=A1", "a,b"]) == b'\xef\xbb\xbfteam,"\'=A1","a,b"\r\n'


def test_a_reply_is_a_download_in_utf_8():
    response = csv_response("usage.csv", ["team"], [["Zoë"]])
    assert response.body == '\ufeffteam\r\n"Zoë"\r\n'.encode()
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.headers["content-disposition"] == 'attachment; filename="usage.csv"'
