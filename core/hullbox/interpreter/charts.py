"""Describes what a matplotlib figure shows, as the data that E2B's clients call a chart.

matplotlib draws at positions, which are floats. A chart has the values that they stand for, such as times and names.
"""

import math
import re
from datetime import UTC
from decimal import Decimal
from typing import Any

import numpy
from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

from hullbox.interpreter import values

Chart = dict[str, Any]
_UNIT = re.compile(r"\((.*?)\)|\[(.*?)\]")
_MAX_POINTS = 200_000
_BOX_CORNERS = 5


def describe(figure: Any) -> Chart | None:
    """Return a figure's chart. Several plots make a superchart, and an empty figure has none."""
    charts = [_chart(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def _chart(axes: Any) -> Chart:
    chart = None
    if axes.name != "3d":  # The positions on three-dimensional axes are projections, and not data.
        chart = _pie_chart(axes) or _bar_chart(axes) or _box_chart(axes) or _point_chart(axes)
    if chart is None:
        chart = {"type": "unknown", "elements": []}
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    return chart | {"title": title}


def _pie_chart(axes: Any) -> Chart | None:
    slices = [
        {"label": wedge.get_label(), "angle": float(abs(wedge.theta2 - wedge.theta1)), "radius": float(wedge.r)}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": slices} if slices else None


def _bar_chart(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    if not groups:
        return None
    is_horizontal = groups[0].orientation == "horizontal"
    label_at = _labeller(axes.yaxis if is_horizontal else axes.xaxis)
    bars = [
        {
            "label": label_at(bar.get_center()[int(is_horizontal)]),
            "group": _label_of(group, f"Group {number}"),
            "value": _plain(size),
        }
        for number, group in enumerate(groups)
        for bar, size in zip(group, group.datavalues, strict=True)
    ]
    return {"type": "bar", "elements": bars} | _axis_titles(axes, swapped=is_horizontal)


def _box_chart(axes: Any) -> Chart | None:
    """Recognize a box plot by the shapes of its lines: closed boxes, each with a median and whiskers."""
    outlines = [patch.get_path().vertices for patch in axes.patches if isinstance(patch, PathPatch)]
    drawn = [line.get_xydata() for line in axes.lines if line.get_linestyle() != "None"]
    marks = [point for line in axes.lines if line.get_linestyle() == "None" for point in line.get_xydata()]
    outlines += [points for points in drawn if len(points) == _BOX_CORNERS and (points[0] == points[-1]).all()]
    strokes = [points for points in drawn if len(points) == 2]
    for across, axis in enumerate((axes.xaxis, axes.yaxis)):
        boxes = [_box(outline[:_BOX_CORNERS], strokes, marks, across, _labeller(axis)) for outline in outlines]
        if boxes and all(boxes):
            return {"type": "box_and_whisker", "elements": boxes} | _axis_titles(axes, swapped=bool(across))
    return None


def _box(outline: Any, strokes: list[Any], marks: list[Any], across: int, label_at: Any) -> Chart | None:
    """Describe one box. `across` is the coordinate of its category, which is 0 for x and 1 for y."""
    along = 1 - across
    sides = (outline[:, across].min(), outline[:, across].max())
    middle = sum(sides) / 2
    whiskers = [stroke[:, along] for stroke in strokes if numpy.allclose(stroke[:, across], middle)]
    medians = [stroke[0, along] for stroke in strokes if numpy.allclose(sorted(stroke[:, across]), sides)]
    if len(whiskers) < 2 or not medians:
        return None
    return {
        "label": label_at(middle),
        "outliers": [float(mark[along]) for mark in marks if numpy.isclose(mark[across], middle)],
        "min": float(numpy.min(whiskers)),
        "first_quartile": float(outline[:, along].min()),
        "median": float(medians[0]),
        "third_quartile": float(outline[:, along].max()),
        "max": float(numpy.max(whiskers)),
    }


def _point_chart(axes: Any) -> Chart | None:
    """Describe a line chart or a scatter chart. A plot with both is a scatter chart."""
    scatters = [scatter for scatter in axes.collections if isinstance(scatter, PathCollection)]
    # Lines such as axhline's are placed on the frame, and are not data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    series = [(_label_of(scatter, f"Group {n}"), *_values_of_scatter(scatter)) for n, scatter in enumerate(scatters)]
    series += [(_label_of(line, f"Line {n}"), *_values_of_line(line)) for n, line in enumerate(lines)]
    count = sum(len(xs) for _, xs, _ in series)
    if not count:
        return None
    if count > _MAX_POINTS:
        raise values.TooLargeError(f"The figure has more than {_MAX_POINTS} points")
    elements = [
        {"label": name, "points": [[_plain(x), _plain(y)] for x, y in zip(xs, ys, strict=True)]}
        for name, xs, ys in series
    ]
    chart = {"type": "scatter" if scatters else "line", "elements": elements} | _axis_titles(axes, swapped=False)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        ticks = axis.get_ticklocs()
        scale = _scale(axis)
        chart[f"{name}_ticks"] = [_plain(tick) for tick in (_values_at(axis, ticks) if scale == "datetime" else ticks)]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
        chart[f"{name}_scale"] = scale
    return chart


def _values_of_scatter(scatter: Any) -> list[Any]:
    """Return the x and y values that `libraries` has remembered, unless the points have been moved since."""
    positions = numpy.ma.filled(numpy.ma.asarray(scatter.get_offsets(), float), math.nan).T
    xs_and_ys = []
    for number, axis in enumerate((scatter.axes.xaxis, scatter.axes.yaxis)):
        given = getattr(scatter, "hullbox_values", (None, None))[number]
        if _is_drawn_at(axis, given, positions[number]):
            xs_and_ys.append(_restore_times(axis, given))
        else:
            xs_and_ys.append(_values_at(axis, positions[number]))
    return xs_and_ys


def _is_drawn_at(axis: Any, given: Any, positions: Any) -> bool:
    if given is None or numpy.shape(given) != positions.shape:
        return False
    drawn = numpy.isfinite(positions)
    return bool((numpy.asarray(axis.convert_units(given), float)[drawn] == positions[drawn]).all())


def _values_of_line(line: Any) -> list[Any]:
    xs, ys = (each if hasattr(each, "__len__") else [each] for each in (line.get_xdata(), line.get_ydata()))
    index = getattr(line, "hullbox_index", ())
    return [
        index if len(index) == len(xs) else _restore_times(line.axes.xaxis, xs),
        _restore_times(line.axes.yaxis, ys),
    ]


def _restore_times(axis: Any, given: Any) -> Any:
    """Turn positions back into times. Libraries such as seaborn give matplotlib the positions."""
    are_numbers = getattr(getattr(given, "dtype", None), "kind", "O") in "fiu"
    return _values_at(axis, given) if are_numbers and _scale(axis) == "datetime" else given


def _scale(axis: Any) -> str:
    converter = axis.get_converter()
    if isinstance(converter, category.StrCategoryConverter):
        return "categorical"
    is_dates = isinstance(converter, dates.DateConverter) or "DateConverter" in type(converter).__name__
    return "datetime" if is_dates else str(axis.get_scale())


def _values_at(axis: Any, numbers: Any) -> Any:
    """Return the values that positions on the axis stand for."""
    scale = _scale(axis)
    if scale == "categorical":
        label_at = _labeller(axis)
        return [label_at(number) if math.isfinite(number) else None for number in numbers]
    if scale != "datetime":
        return numbers
    frequency = getattr(axis, "freq", None)
    if frequency:  # pandas counts in periods.
        from pandas import Period

        return [Period(ordinal=int(number), freq=frequency) for number in numbers]
    zone = axis.get_units()  # It is None if the axis was given times without a zone.
    times = [dates.num2date(number, zone or UTC) if math.isfinite(number) else None for number in numbers]
    return times if zone else [time and time.replace(tzinfo=None) for time in times]


def _labeller(axis: Any) -> Any:
    """Return a function that gives the label for a position on the axis."""
    labels = dict(zip(axis.get_ticklocs(), (label.get_text() for label in axis.get_ticklabels()), strict=False))
    is_named = _scale(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"

    def label_at(position: float) -> str:
        if is_named and labels:
            return str(labels[min(labels, key=lambda tick: abs(tick - position))])
        return str(_plain(_values_at(axis, [position])[0])) if _scale(axis) == "datetime" else _number_text(position)

    return label_at


def _number_text(position: float) -> str:
    """Write a position without its last digits, which are rounding errors for the middle of a bar."""
    return str(int(position)) if float(position).is_integer() else f"{position:.14g}"


def _axis_titles(axes: Any, *, swapped: bool) -> Chart:
    """Return the axes' labels and units. Clients expect the categories on x, even for a horizontal chart."""
    titles: Chart = {}
    for name, title in zip("yx" if swapped else "xy", (axes.get_xlabel(), axes.get_ylabel()), strict=True):
        unit = _UNIT.search(title)
        titles |= {f"{name}_label": title or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return titles


def _label_of(artist: Any, default: str) -> str:
    """Return an artist's label. matplotlib starts the labels that it makes up with an underscore."""
    label = str(artist.get_label() or "_")
    return default if label.startswith("_") else label


def _plain(value: Any) -> object:
    """Return a point in time as text, and a number as a number wherever that keeps it exactly."""
    if isinstance(value, numpy.datetime64):
        value = value.astype(numpy.promote_types(value.dtype, "datetime64[s]"))
    elif hasattr(value, "to_timestamp"):
        value = value.to_timestamp()
    elif isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        value = float(value)
    elif isinstance(value, bool | numpy.bool_):
        value = int(value)
    return values.to_plain(value, str)
