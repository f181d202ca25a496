"""Adds the formats `data`, `json` and `chart` to what IPython shows of a value."""

from collections.abc import Callable
from typing import Any

from hullbox.interpreter import values
from hullbox.interpreter.lines import CHART_TYPE, DATA_TYPE, JSON_TYPE, OMITTED_TYPE

_MAX_VALUES = 1_000_000
_MAX_JSON_CHARACTERS = 16 * 1024 * 1024

Bundle = dict[str, Any]
"""A bundle holds the forms of one value by their MIME types."""


def add_to(display_formatter: Any) -> None:
    """Wrap IPython's own method. A formatter that is registered by type is lost when a figure format is chosen."""
    original_format = display_formatter.format

    def format_value(value: object, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        bundle, metadata = original_format(value, include=include, exclude=exclude)
        # A value that has displayed itself has an empty bundle.
        if bundle and not include:
            bundle = bundle | formats_of(value)
        return bundle, metadata

    display_formatter.format = format_value


def formats_of(value: object) -> Bundle:
    """Return the format that a value gets besides IPython's, as JSON text. If it cannot be made, say why."""
    if values.is_instance(value, "pandas", "DataFrame"):
        return _bundle_of(value, "data", DATA_TYPE, _encode_data)
    if values.is_instance(value, "matplotlib.figure", "Figure"):
        return _bundle_of(value, "chart", CHART_TYPE, _encode_chart)
    if isinstance(value, list | dict) and not hasattr(type(value), "_repr_json_"):
        return _bundle_of(value, "json", JSON_TYPE, _encode_json)
    return {}


def _bundle_of(value: object, field: str, mime_type: str, encode: Callable[[Any], str]) -> Bundle:
    try:
        return {mime_type: encode(value)}
    except values.NotDataError:
        return {}
    except Exception as error:  # The value's other formats are still of use.
        return {OMITTED_TYPE: {field: f"{type(error).__name__}: {error}"}}


def _encode_data(frame: Any) -> str:
    if frame.size > _MAX_VALUES:
        raise values.TooLargeError(f"The DataFrame has more than {_MAX_VALUES} values")
    return values.dumps(values.columns_of(frame))


def _encode_json(value: object) -> str:
    text = values.dumps(values.to_plain(value))
    if len(text) > _MAX_JSON_CHARACTERS:
        raise values.TooLargeError(f"The JSON has more than {_MAX_JSON_CHARACTERS} characters")
    return text


def _encode_chart(figure: Any) -> str:
    from hullbox.interpreter.charts import describe  # It imports matplotlib, which a cell may never need.

    return values.dumps(values.to_plain(describe(figure)))
