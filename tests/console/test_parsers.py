"""The console's parsers, run in the browser on generated input."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.browser import new_page

LINES = st.lists(
    st.sampled_from(["a", "b", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a b", "\\ é\r"]), max_size=20
)
NAMES = st.text(' "\\\t\naé😀b', min_size=1, max_size=6)
UNITS = {"s": 1, "sec": 1, "m": 60, "MIN": 60, "minutes": 60, "h": 3600, "Hours": 3600, "d": 86400, "day": 86400}


@pytest.fixture(scope="module")
def page(shared_server):
    with new_page() as page:
        page.goto(shared_server.url)
        yield page


def read_field(page, function, text):
    script = """async ([name, text]) => {
        const forms = await import("/console/ui/forms.js");
        try {
            return JSON.stringify(forms[name](new Map([["field", text]]), "field", "Field"));
        } catch (error) {
            return JSON.stringify(error.message);
        }
    }"""
    return json.loads(page.evaluate(script, [function, text]))


@settings(max_examples=40)
@given(NAMES, LINES, LINES)
def test_each_line_of_gits_diff_gets_its_true_number(page, tmp_path_factory, name, before, after):
    root = tmp_path_factory.mktemp("diff")
    for side, lines in (("a", before), ("b", [*after, "new"])):
        (root / side).mkdir()
        (root / side / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    command = ["git", "diff", "--no-index", "--no-prefix", "--unified=1", "a", "b"]
    diff = subprocess.run(command, cwd=root, capture_output=True).stdout.decode()
    (file,) = page.evaluate("async text => (await import('/console/changes/diff.js')).parseDiff(text)", diff)
    assert file["path"] == f"/{name}"
    for side, lines, sign in (("before", before, "-"), ("after", [*after, "new"], "+")):
        numbered = [line for line in file["lines"] if line.get(side)]
        assert [line["text"] for line in numbered] == [lines[line[side] - 1] for line in numbered]
        assert {line["sign"] for line in numbered} <= {sign, " "}
    signs = [line.get("sign") for line in file["lines"]]
    assert signs.count("+") - signs.count("-") == len(after) + 1 - len(before)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(["", " "]), st.sampled_from(list(UNITS))), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(page, parts):
    text = " ".join(f"{count}{space}{unit}" for count, space, unit in parts)
    assert read_field(page, "secondsOf", text) == sum(count * UNITS[unit] for count, _, unit in parts)


@pytest.mark.parametrize("text", ["30", "5ms", "2 months", "-1h", "1,5h", "h"])
def test_an_ambiguous_duration_is_refused(page, text):
    assert read_field(page, "secondsOf", text).startswith("Field: give a duration with its unit")


@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from(["A", "a", "é.x", "__proto__"]), st.text("a= é#", max_size=5).map(str.strip)),
    st.sampled_from(["\n", "\r\n", "\n\n", " \n\t"]),
    st.sampled_from(["=", " = "]),
)
def test_pairs_are_the_same_however_they_are_laid_out(page, pairs, line_end, equals):
    text = "".join(f"{name}{equals}{value}{line_end}" for name, value in pairs.items())
    assert read_field(page, "pairsOf", text) == pairs
    assert read_field(page, "pairsOf", f"{text}z=1\nz=2") == "Field: z is given twice."
