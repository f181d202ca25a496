"""Defines the recipe of the desktop's disk, which has the programs that E2B's desktop clients run, and two browsers."""

from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.host.files import GIB
from hullbox.images.recipes.recipe import INSTALL_PACKAGES, Recipe

_FOR_THE_CLIENTS = (
    "xvfb",
    "x11-utils",
    "x11-xserver-utils",
    "xfce4",
    "dbus-x11",
    "xdotool",
    "scrot",
    "x11vnc",
    "novnc",
    "websockify",
    "net-tools",
    "xdg-utils",
    "libgtk-3-bin",
)
_APPLICATIONS = ("firefox-esr", "chromium", "xfce4-terminal", "mousepad", "galculator", "xclip")
_FONTS_AND_ICONS = ("fonts-dejavu-core", "fonts-liberation", "fonts-noto-color-emoji", "librsvg2-common")


def recipe(settings: Settings) -> Recipe:
    return Recipe(
        scripts=(INSTALL_PACKAGES, Path(__file__).with_name("desktop.sh")),
        packages=(*_FOR_THE_CLIENTS, *_APPLICATIONS, *_FONTS_AND_ICONS),
        build_bytes=5 * GIB,
    )
