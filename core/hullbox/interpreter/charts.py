"""What a matplotlib figure shows, as the data that E2B's clients call a chart."""

import math
import re
from typing import Any

import numpy
from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]
_UNIT = re.compile(r"\((.*?)\)|\[(.*?)\]")
_MAX_POINTS = 200_000
_BOX_CORNERS = 5


def describe(figure: Any) -> Chart | None:
    charts = [_chart(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def _chart(axes: Any) -> Chart:
    found = _pie(axes) or _bars(axes) or _boxes(axes) or _points(axes) or {"type": "unknown", "elements": []}
    return found | {"title": axes.get_title() or None}


def _pie(axes: Any) -> Chart | None:
    slices = [
        {"label": wedge.get_label(), "angle": float(abs(wedge.theta2 - wedge.theta1)), "radius": float(wedge.r)}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": slices} if slices else None


def _bars(axes: Any) -> Chart | None:
    if not (groups := [group for group in axes.containers if isinstance(group, BarContainer)]):
        return None
    lies = groups[0].orientation == "horizontal"
    label_at = _labeller(axes.yaxis if lies else axes.xaxis)
    bars = [
        {
            "label": label_at(bar.get_center()[int(lies)]),
            "group": _name(group, f"Group {number}"),
            "value": _plain(size),
        }
        for number, group in enumerate(groups)
        for bar, size in zip(group, group.datavalues, strict=True)
    ]
    return {"type": "bar", "elements": bars} | _titles(axes, swapped=lies)


def _boxes(axes: Any) -> Chart | None:
    """A box plot is only lines, so it is known by their shapes: closed boxes, each with a median and whiskers."""
    outlines = [patch.get_path().vertices for patch in axes.patches if isinstance(patch, PathPatch)]
    drawn = [line.get_xydata() for line in axes.lines if line.get_linestyle() != "None"]
    marks = [point for line in axes.lines if line.get_linestyle() == "None" for point in line.get_xydata()]
    outlines += [points for points in drawn if len(points) == _BOX_CORNERS and (points[0] == points[-1]).all()]
    strokes = [points for points in drawn if len(points) == 2]
    for across, axis in enumerate((axes.xaxis, axes.yaxis)):
        boxes = [_box(outline[:_BOX_CORNERS], strokes, marks, across, _labeller(axis)) for outline in outlines]
        if boxes and all(boxes):
            return {"type": "box_and_whisker", "elements": boxes} | _titles(axes, swapped=bool(across))
    return None


def _box(outline: Any, strokes: list[Any], marks: list[Any], across: int, label_at: Any) -> Chart | None:
    along, sides = 1 - across, (outline[:, across].min(), outline[:, across].max())
    middle = sum(sides) / 2
    whiskers = [stroke[:, along] for stroke in strokes if numpy.allclose(stroke[:, across], middle)]
    medians = [stroke[0, along] for stroke in strokes if numpy.allclose(sorted(stroke[:, across]), sides)]
    if len(whiskers) < 2 or not medians:
        return None
    figures = (numpy.min(whiskers), outline[:, along].min(), medians[0], outline[:, along].max(), numpy.max(whiskers))
    outliers = [float(mark[along]) for mark in marks if numpy.isclose(mark[across], middle)]
    named = zip(("min", "first_quartile", "median", "third_quartile", "max"), map(float, figures), strict=True)
    return {"label": label_at(middle), "outliers": outliers, **dict(named)}


def _points(axes: Any) -> Chart | None:
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection)]
    # Lines such as axhline's are placed on the frame, and are not data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    pairs = [(_name(cloud, f"Group {n}"), numpy.asarray(cloud.get_offsets()).T) for n, cloud in enumerate(clouds)]
    series = [(name, _on(axes.xaxis, xs), _on(axes.yaxis, ys)) for name, (xs, ys) in pairs]
    series += [(_name(line, f"Line {n}"), line.get_xdata(), line.get_ydata()) for n, line in enumerate(lines)]
    if not 0 < sum(len(xs) for _, xs, _ in series) <= _MAX_POINTS:
        return None
    elements = [
        {"label": name, "points": [[_plain(x), _plain(y)] for x, y in zip(xs, ys, strict=True)]}
        for name, xs, ys in series
    ]
    chart = {"type": "scatter" if clouds else "line", "elements": elements} | _titles(axes, swapped=False)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        ticks, scale = axis.get_ticklocs(), _scale(axis)
        chart[f"{name}_ticks"] = [_plain(tick) for tick in (_on(axis, ticks) if scale == "datetime" else ticks)]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
        chart[f"{name}_scale"] = scale
    return chart


def _scale(axis: Any) -> str:
    if isinstance(converter := axis.get_converter(), category.StrCategoryConverter):
        return "categorical"
    is_dates = isinstance(converter, dates.DateConverter) or "DateConverter" in type(converter).__name__
    return "datetime" if is_dates else str(axis.get_scale())


def _on(axis: Any, numbers: Any) -> Any:
    """What positions on the axis stand for."""
    if (scale := _scale(axis)) == "categorical":
        return list(map(_labeller(axis), numbers))
    if scale == "datetime" and (frequency := getattr(axis, "freq", None)):  # pandas counts in periods.
        from pandas import Period

        return [Period(ordinal=int(number), freq=frequency) for number in numbers]
    return [dates.num2date(number).replace(tzinfo=None) for number in numbers] if scale == "datetime" else numbers


def _labeller(axis: Any) -> Any:
    labels = dict(zip(axis.get_ticklocs(), (label.get_text() for label in axis.get_ticklabels()), strict=False))
    is_named = _scale(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"

    def label_at(position: float) -> str:
        if is_named and labels:
            return str(labels[min(labels, key=lambda tick: abs(tick - position))])
        return str(_plain(_on(axis, [position])[0])) if _scale(axis) == "datetime" else f"{position:g}"

    return label_at


def _titles(axes: Any, *, swapped: bool) -> Chart:
    """Clients expect the categories on x, however the chart lies."""
    found: Chart = {}
    for name, title in zip("yx" if swapped else "xy", (axes.get_xlabel(), axes.get_ylabel()), strict=True):
        unit = _UNIT.search(title)
        found |= {f"{name}_label": title or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return found


def _name(artist: Any, otherwise: str) -> str:
    return otherwise if (label := str(artist.get_label() or "_")).startswith("_") else label


def _plain(value: Any) -> object:
    if isinstance(value, numpy.datetime64):
        value = value.astype("datetime64[us]").item()
    elif hasattr(value, "to_timestamp"):
        value = value.to_timestamp()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, str):
        return str(value)
    return float(value) if value is not None and value is not numpy.ma.masked and math.isfinite(value) else None
