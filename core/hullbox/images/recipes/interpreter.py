"""Defines the recipes of the code interpreter's disk, which comes in two variants.

The interpreter's own code is not on it. That comes from the tools drive.
"""

from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.host.files import GIB
from hullbox.images.recipes.recipe import Recipe

# The script installs its packages itself. A change to it makes every installation build the disk again.
_SCRIPTS = (Path(__file__).with_name("interpreter.sh"),)

_SMALL = Recipe(
    scripts=_SCRIPTS,
    packages=(
        "python3-ipykernel",
        "python3-jupyter-client",
        "python3-tornado",
        "python3-matplotlib",
        "python3-numpy",
        "python3-pandas",
        "python3-scipy",
        "libopenblas0-pthread",
        "python3-bs4",
        "python3-openpyxl",
        "python3-pil",
        "python3-requests",
        "python3-seaborn",
        "python3-yaml",
        "esbuild",
        "fonts-noto-cjk",
    ),
    build_bytes=4 * GIB,
    variant="small",
)
_FULL = Recipe(
    scripts=_SCRIPTS,
    packages=(
        *_SMALL.packages,
        "r-cran-irkernel",
        "r-recommended",
        "default-jdk-headless",
        # The wheels of OpenCV and kaleido load these libraries.
        "libgl1",
        "libglib2.0-0t64",
        "libnss3",
    ),
    pypi_lock=Path(__file__).with_name("interpreter-pypi.lock"),
    build_bytes=7 * GIB,
    variant="full",
)


def recipe(settings: Settings) -> Recipe:
    return _FULL if settings.code_interpreter == "full" else _SMALL
