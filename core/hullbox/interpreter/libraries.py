"""Changes that the Python kernel makes to Pillow, matplotlib and pandas, each when a cell first imports the library."""

import contextlib
import copy
import functools
import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from IPython.display import display

_CJK_FONT = "/usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc"


def _display_saved_images(module: Any) -> None:
    """As on E2B, an image that is saved to a path given as a string is also a result."""
    own_save = module.Image.save

    @functools.wraps(own_save)
    def save(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        own_save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    module.Image.save = save


def _fall_back_to_cjk_font(module: Any) -> None:
    """The disk's matplotlibrc does this too, but seaborn's themes and a cell's own choice of font undo that."""
    own_find = getattr(module.FontManager, "_find_fonts_by_props", None)
    if own_find is None or not os.path.exists(_CJK_FONT):
        return

    @functools.wraps(own_find)
    def find(*arguments: Any, **options: Any) -> list[str]:
        paths = list(own_find(*arguments, **options))
        return paths if _CJK_FONT in paths else [*paths, _CJK_FONT]

    module.FontManager._find_fonts_by_props = find


def _remember_scatter_values(module: Any) -> None:
    """matplotlib keeps only their positions, as floats. `charts` reads the values themselves."""
    own_scatter = module.Axes.scatter

    @functools.wraps(own_scatter)
    def scatter(axes: Any, x: Any, y: Any, *arguments: Any, **options: Any) -> Any:
        cloud = own_scatter(axes, x, y, *arguments, **options)
        with contextlib.suppress(Exception):  # The chart then has the positions.
            table = options.get("data")
            given = (table[each] if table is not None and isinstance(each, str) else each for each in (x, y))
            cloud.hullbox_values = [copy.copy(each) for each in given]
        return cloud

    module.Axes.scatter = scatter


def _remember_time_index(module: Any) -> None:
    """pandas plots evenly spaced times as periods, which have no zone and begin with their month or week."""
    own_plot = getattr(getattr(module, "LinePlot", None), "_ts_plot", None)
    if own_plot is None:
        return

    @functools.wraps(own_plot)
    def plot(plotter: Any, *arguments: Any, **options: Any) -> Any:
        lines = own_plot(plotter, *arguments, **options)
        with contextlib.suppress(Exception):  # The chart then has the periods.
            lines[0].hullbox_index = plotter.data.index
        return lines

    module.LinePlot._ts_plot = plot


_CHANGES: dict[str, Callable[[Any], None]] = {
    "PIL.Image": _display_saved_images,
    "matplotlib.font_manager": _fall_back_to_cjk_font,
    "matplotlib.axes._axes": _remember_scatter_values,
    "pandas.plotting._matplotlib.core": _remember_time_index,
}


class _ChangingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _CHANGES[self.name](module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _ChangingLoader(name, spec.loader.path)
        return spec


def change_at_import() -> None:
    """Importing them here would slow each new context, and fix their versions before a cell can upgrade them."""
    sys.meta_path.insert(0, _Finder())
