"""Defines the recipe of the MCP gateway's disk, which holds the gateway's program, its catalogue and five servers."""

import json
from dataclasses import asdict
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.config.toml_file import read_toml
from hullbox.domain.errors import HostError
from hullbox.host.files import GIB
from hullbox.images.recipes.recipe import INSTALL_PACKAGES, Recipe
from hullbox.mcp_gateway import catalog

_HERE = Path(__file__).parent
_PROGRAM = Path(catalog.__file__).parent


def recipe(settings: Settings) -> Recipe:
    files = {f"hullbox/mcp_gateway/{source.name}": source.read_text() for source in _PROGRAM.glob("*.py")}
    servers = {key: asdict(entry) for key, entry in load_catalog(settings).items()}
    files["catalog.json"] = json.dumps({"format_version": catalog.FORMAT_VERSION, "servers": servers}, sort_keys=True)
    return Recipe(
        scripts=(INSTALL_PACKAGES, _HERE / "mcp_gateway.sh"),
        pypi_lock=_HERE / "mcp-gateway-pypi.lock",
        npm_lock=_HERE / "mcp-gateway-npm.lock",
        files=files,
        build_bytes=3 * GIB,
    )


def load_catalog(settings: Settings) -> dict[str, catalog.Entry]:
    """Return the built-in entries and the operator's, which replace those with the same key."""
    entries = _read_catalog(_PROGRAM / "catalog.toml")
    if settings.mcp_catalog_path:
        entries |= _read_catalog(settings.mcp_catalog_path)
    return entries


def _read_catalog(path: Path) -> dict[str, catalog.Entry]:
    try:
        return catalog.parse(read_toml(path, "MCP catalogue"))
    except catalog.CatalogError as error:
        raise HostError(f"The MCP catalogue {path} is wrong: {error}.") from None
