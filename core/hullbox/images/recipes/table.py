"""Lists the recipe of every built-in template but `base`."""

from collections.abc import Callable

from hullbox.config.settings import Settings
from hullbox.domain.sandboxes.machine import DESKTOP_DISK, INTERPRETER_DISK, MCP_GATEWAY_DISK
from hullbox.images.recipes import desktop, interpreter, mcp_gateway
from hullbox.images.recipes.recipe import Recipe

RECIPES: dict[str, Callable[[Settings], Recipe]] = {
    INTERPRETER_DISK: interpreter.recipe,
    MCP_GATEWAY_DISK: mcp_gateway.recipe,
    DESKTOP_DISK: desktop.recipe,
}
"""This maps a template's name to the function that gives its recipe under the operator's settings."""
