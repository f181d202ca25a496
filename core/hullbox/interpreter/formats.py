"""Adds the formats `data`, `json` and `chart` to what IPython shows of a value."""

from collections.abc import Callable
from typing import Any

from hullbox.interpreter import values
from hullbox.interpreter.lines import CHART_TYPE, DATA_TYPE, JSON_TYPE, OMITTED_TYPE

_MAX_VALUES = 1_000_000
_MAX_JSON_CHARACTERS = 16 * 1024 * 1024

Bundle = dict[str, Any]


def add_to(display_formatter: Any) -> None:
    """Wrap IPython's own method. A formatter that is registered by type is lost when a figure format is chosen."""
    own_format = display_formatter.format

    def format_value(value: object, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        bundle, metadata = own_format(value, include=include, exclude=exclude)
        # An empty bundle is of a value that has displayed itself.
        return (bundle | formats_of(value) if bundle and not include else bundle), metadata

    display_formatter.format = format_value


def formats_of(value: object) -> Bundle:
    """Each is JSON text, which Jupyter passes on unchanged. If one cannot be made, the bundle says why."""
    convert: Callable[[Any], str]
    if values.is_instance(value, "pandas", "DataFrame"):
        field, kind, convert = "data", DATA_TYPE, _data
    elif values.is_instance(value, "matplotlib.figure", "Figure"):
        field, kind, convert = "chart", CHART_TYPE, _chart
    elif isinstance(value, list | dict) and not hasattr(type(value), "_repr_json_"):
        field, kind, convert = "json", JSON_TYPE, _json
    else:
        return {}
    try:
        return {kind: convert(value)}
    except values.NotDataError:
        return {}
    except Exception as error:  # The value's other formats are still of use.
        return {OMITTED_TYPE: {field: f"{type(error).__name__}: {error}"}}


def _data(frame: Any) -> str:
    if frame.size > _MAX_VALUES:
        raise values.TooLargeError(f"The DataFrame has more than {_MAX_VALUES} values")
    return values.dumps(values.columns_of(frame))


def _json(value: object) -> str:
    text = values.dumps(values.to_plain(value))
    if len(text) > _MAX_JSON_CHARACTERS:
        raise values.TooLargeError(f"The JSON has more than {_MAX_JSON_CHARACTERS} characters")
    return text


def _chart(figure: Any) -> str:
    from hullbox.interpreter.charts import describe

    return values.dumps(values.to_plain(describe(figure)))
