"""Patches Pillow, matplotlib and pandas in the Python kernel, each when a cell first imports the library."""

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
    """Make an image a result when it is saved to a path that is given as a string, as on E2B."""
    original_save = module.Image.save

    @functools.wraps(original_save)
    def save(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        original_save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    module.Image.save = save


def _fall_back_to_cjk_font(module: Any) -> None:
    """Make matplotlib fall back to a font for Chinese, Japanese and Korean.

    The disk's matplotlibrc does this too, but seaborn's themes and a cell's own choice of font undo that.
    """
    original_find = getattr(module.FontManager, "_find_fonts_by_props", None)
    if original_find is None or not os.path.exists(_CJK_FONT):
        return

    @functools.wraps(original_find)
    def find(*arguments: Any, **options: Any) -> list[str]:
        paths = list(original_find(*arguments, **options))
        return paths if _CJK_FONT in paths else [*paths, _CJK_FONT]

    module.FontManager._find_fonts_by_props = find


def _remember_scatter_values(module: Any) -> None:
    """Keep a scatter plot's values for `charts`, because matplotlib keeps only their positions, as floats."""
    original_scatter = module.Axes.scatter

    @functools.wraps(original_scatter)
    def scatter(axes: Any, x: Any, y: Any, *arguments: Any, **options: Any) -> Any:
        collection = original_scatter(axes, x, y, *arguments, **options)
        with contextlib.suppress(Exception):  # The chart then has the positions.
            table = options.get("data")
            given = (table[each] if table is not None and isinstance(each, str) else each for each in (x, y))
            collection.hullbox_values = [copy.copy(each) for each in given]
        return collection

    module.Axes.scatter = scatter


def _remember_time_index(module: Any) -> None:
    """Keep the times of a line plot for `charts`.

    pandas plots evenly spaced times as periods, which have no zone and begin with their month or week.
    """
    original_plot = getattr(getattr(module, "LinePlot", None), "_ts_plot", None)
    if original_plot is None:
        return

    @functools.wraps(original_plot)
    def plot(plotter: Any, *arguments: Any, **options: Any) -> Any:
        lines = original_plot(plotter, *arguments, **options)
        with contextlib.suppress(Exception):  # The chart then has the periods.
            lines[0].hullbox_index = plotter.data.index
        return lines

    module.LinePlot._ts_plot = plot


_PATCHES: dict[str, Callable[[Any], None]] = {
    "PIL.Image": _display_saved_images,
    "matplotlib.font_manager": _fall_back_to_cjk_font,
    "matplotlib.axes._axes": _remember_scatter_values,
    "pandas.plotting._matplotlib.core": _remember_time_index,
}


class _PatchingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _PATCHES[self.name](module)


class _PatchingFinder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _PatchingLoader(name, spec.loader.path)
        return spec


def patch_on_import() -> None:
    """Arrange for each library to be patched when it is imported.

    Importing them here would slow each new context, and fix their versions before a cell can upgrade them.
    """
    sys.meta_path.insert(0, _PatchingFinder())
