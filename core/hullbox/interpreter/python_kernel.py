"""IPython's kernel, with the sandbox's variables, randomness of its own, and DataFrames and charts as data."""

import contextlib
import io
import json
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from IPython.core.formatters import BaseFormatter

from hullbox.interpreter.lines import CHART_TYPE, DATA_TYPE

_MAX_VALUES = 1_000_000
_MAX_JSON_CHARACTERS = 16 * 1024 * 1024


class _Formatter(BaseFormatter):  # type: ignore[misc]
    """It is not registered by type, since choosing a figure format would undo that."""

    convert: Callable[[Any], Any]

    def __call__(self, value: object) -> Any:
        with contextlib.suppress(Exception):  # The value's other formats are still of use.
            return self.convert(value)
        return None


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _columns(value: Any) -> object:
    if not _is(value, "pandas", "DataFrame") or value.size > _MAX_VALUES:
        return None
    options = {"orient": "values", "date_format": "iso", "double_precision": 15, "default_handler": str}
    columns: dict[str, object] = {}
    for position, (name, column) in enumerate(value.items()):
        columns[f"{name}.{position}" if str(name) in columns else str(name)] = json.loads(column.to_json(**options))
    return columns


def _chart(value: Any) -> object:
    if not _is(value, "matplotlib.figure", "Figure"):
        return None
    from hullbox.interpreter.charts import describe

    return describe(value)


class _Kernel(IPythonKernel):  # type: ignore[misc]
    _sandbox = ""
    _sandbox_env: Any = None

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        display = self.shell.display_formatter
        own_json = display.formatters["application/json"]

        def as_json(value: object) -> object:
            if type(value) not in (list, dict):
                return own_json(value)
            text = json.dumps(value, allow_nan=False)
            return json.loads(text) if len(text) <= _MAX_JSON_CHARACTERS else None

        for kind, convert in ((DATA_TYPE, _columns), (CHART_TYPE, _chart), ("application/json", as_json)):
            display.formatters[kind] = formatter = _Formatter(parent=display)
            formatter.convert = convert

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        ours = parent["metadata"]["hullbox"]
        if self._sandbox != ours["sandbox"]:
            # It is a copy, of the template or of another sandbox. Python does the same after os.fork.
            self._sandbox = ours["sandbox"]
            random.seed()
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed()
        if self._sandbox_env != ours["sandbox_env"]:
            self._sandbox_env = ours["sandbox_env"]
            os.environ.update(self._sandbox_env)
        before = {name: os.environ.get(name) for name in ours["env"]}
        os.environ.update(ours["env"])
        try:
            await super().execute_request(stream, ident, parent)
        finally:
            for name, value in before.items():
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def warm_up() -> None:
    """Do once, before the template is saved, what the first cells would wait for."""
    import pandas
    from matplotlib import pyplot

    frame = pandas.DataFrame({"a": [1.0, 2.0]})
    frame._repr_html_()
    figure = frame.plot(title="a").figure
    figure.savefig(io.BytesIO(), format="png")
    _chart(figure)
    pyplot.close(figure)


def main(language: str) -> None:
    options = ["--HistoryManager.enabled=False", "--InteractiveShell.colors=NoColor"]
    IPKernelApp.launch_instance([*sys.argv[1:], *options], kernel_class=_Kernel)
