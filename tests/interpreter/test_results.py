"""What numpy, pandas and matplotlib give reaches the client unchanged.

The seeded tests draw values here, build them in the sandbox from plain numbers, and compare with strings made here.
"""

import math
import random
import struct
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.interpreter.cells import create, executed

pytestmark = pytest.mark.timeout(2400)
IMPORTS = "import numpy as np, pandas as pd, matplotlib.pyplot as plt\nfrom decimal import Decimal\n"
ROWS = 200


def iso(nanoseconds, zone=None):
    seconds, fraction = divmod(nanoseconds, 10**9)
    text = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone or UTC).isoformat()
    digits = f".{fraction:09}" if fraction % 1000 else f".{fraction // 1000:06}" if fraction else ""
    return text[:19] + digits + (text[19:] if zone else "")


def drawn_times(rng, count):
    """Nanoseconds since 1970, of which some are whole seconds and some whole microseconds."""
    steps = [rng.choice([1, 10**3, 10**9]) for _ in range(count)]
    return sorted(rng.randrange(-(10**18), 4 * 10**18) // step * step for step in steps)


def drawn_columns(seed):
    """The code of each column, and the list that must arrive."""
    rng = random.Random(seed)
    minutes = rng.randrange(-720, 840)
    zone, times = timezone(timedelta(minutes=minutes)), drawn_times(rng, ROWS)
    doubles = [rng.getrandbits(64) for _ in range(ROWS)]
    singles = [rng.getrandbits(32) for _ in range(ROWS)]
    signed = [rng.randrange(-(2**63), 2**63) for _ in range(ROWS)]
    gaps = [rng.choice([None, number]) for number in signed]
    huge = [rng.getrandbits(200) for _ in range(ROWS)]
    decimals = [f"{rng.getrandbits(90)}.{rng.randrange(1000):03}" for _ in range(ROWS)]
    spans = [rng.randrange(60 * 10**9) // 10 * 10 + 1 for _ in range(ROWS)]

    def floats(patterns, integer, real):
        numbers = (struct.unpack(real, struct.pack(integer, pattern))[0] for pattern in patterns)
        return [None if math.isnan(number) else number for number in numbers]

    in_zone = f"__import__('datetime').timezone(pd.Timedelta(minutes={minutes}))"
    return {
        f"pd.to_datetime({times}, utc=True).tz_convert({in_zone})": [iso(time, zone) for time in times],
        f"np.array({times}, 'datetime64[ns]')": [iso(time) for time in times],
        f"np.array({spans}, 'timedelta64[ns]')": [f"P0DT0H0M{span // 10**9}.{span % 10**9:09}S" for span in spans],
        f"np.array({doubles}, 'uint64').view('float64')": floats(doubles, "Q", "d"),
        f"np.array({singles}, 'uint32').view('float32')": floats(singles, "I", "f"),
        f"np.array({doubles}, 'uint64')": doubles,
        f"np.array({signed}, 'int64')": signed,
        f"pd.array({gaps}, 'Int64')": gaps,
        f"pd.Categorical({signed})": signed,
        f"{huge}": huge,
        f"list(map(Decimal, {decimals}))": decimals,
    }


CELLS = {
    "pd.NaT": None,
    "pd.NA": None,
    "np.datetime64('NaT')": None,
    "np.float32('nan')": None,
    "-np.inf": -math.inf,
    "np.bool_(True)": True,
    "np.str_('é')": "é",
    "np.float16(0.5)": 0.5,
    "np.longdouble(2**64 - 1)": "1.8446744073709551615e+19",
    "np.complex128(1 + 2j)": "(1+2j)",
    "np.datetime64('2024-03-01')": "2024-03-01",
    "np.datetime64('2024-03-01T08:00')": "2024-03-01T08:00:00",
    "np.timedelta64(3, 'M')": "P3M",
    "pd.Timedelta(-1)": "-P0DT0H0M0.000000001S",
    "pd.Period('2024-03', 'M')": "2024-03",
    "pd.Interval(0.5, 1.5)": "(0.5, 1.5]",
    "np.array([[1, 2]])": [[1, 2]],
    "np.matrix([[1, 2]])": [[1, 2]],
    "np.array(7)": 7,
    "np.ma.array([1, 2], mask=[0, 1])": [1, None],
    "np.array([(1, 'a')], [('n', int), ('s', 'U1')])": [{"n": 1, "s": "a"}],
    "pd.Series([1], [pd.Timestamp('2024-03-01')])": {"2024-03-01T00:00:00": 1},
    "pd.Index(['a'])": ["a"],
    "pd.DataFrame({'a': [1]})": {"a": [1]},
    "pd.Series([1]).dtype": "int64",
    "{np.int64(1): 2, np.nan: 3}": {"1": 2, "NaN": 3},
}


def test_values_in_data_and_json(interpreter_server):
    sandbox = create()
    for seed in (1, 2):
        columns = drawn_columns(seed)
        code = f"columns = [{', '.join(columns)}]; display(columns); pd.DataFrame(dict(enumerate(columns)))"
        as_list, frame = executed(sandbox, IMPORTS + code).results
        for position, (source, expected) in enumerate(columns.items()):
            assert repr(frame.data[str(position)]) == repr(expected), source[-40:]
            assert repr(as_list.json[position]) == repr(expected), source[-40:]

    code = f"cells = [{', '.join(CELLS)}]; display(cells); pd.DataFrame({{'a': pd.Series(cells, dtype=object)}})"
    as_list, frame = executed(sandbox, code).results
    assert repr(dict(zip(CELLS, as_list.json, strict=True))) == repr(CELLS)
    assert frame.data == {"a": as_list.json}

    (large,) = executed(sandbox, "pd.DataFrame({'a': range(1_000_001)})").results
    assert (large.data, "more than 1000000 values" in large.extra["hullbox/omitted"]["data"]) == (None, True)


@pytest.mark.manual
def test_values_in_charts_and_a_title_in_chinese_and_japanese(interpreter_server):
    sandbox, rng, tokyo = create(), random.Random(3), timezone(timedelta(hours=9))
    times, numbers = drawn_times(rng, 20), [rng.randrange(2**62) for _ in range(20)]
    code = f"""
import seaborn; seaborn.set_theme()
times = pd.to_datetime({times}, utc=True).tz_convert('+09:00')
figure, (line, cloud, bars, months) = plt.subplots(1, 4); figure.suptitle('销售额 売上高です')
line.plot(times, {numbers}); cloud.scatter(times, {numbers}); bars.bar([1234567, 1234568], {numbers[:2]})
pd.Series([0.1, np.nan, 2], pd.date_range('2024-01-01', periods=3, freq='ME', tz='Asia/Tokyo')).plot(ax=months)
plt.show()
"""
    execution = executed(sandbox, IMPORTS + code)
    assert "missing from font" not in "".join(execution.logs.stderr)
    chart = execution.results[0].chart
    line, cloud, bars, months = chart.elements
    points = [(iso(time, tokyo), number) for time, number in zip(times, numbers, strict=True)]
    assert (chart.title, line.elements[0].points, cloud.elements[0].points) == ("销售额 売上高です", points, points)
    assert [(bar.label, bar.value) for bar in bars.elements] == [("1234567", numbers[0]), ("1234568", numbers[1])]
    assert months.elements[0].points[:2] == [("2024-01-31T00:00:00+09:00", 0.1), ("2024-02-29T00:00:00+09:00", None)]
    # The warning that was looked for does come for a script that no font here has.
    lacking = executed(sandbox, "plt.figtext(0, 0, '\\U00013000'); plt.gcf().canvas.draw(); plt.close()")
    assert "missing from font" in "".join(lacking.logs.stderr)
