"""`hullbox images`. They work on the data directory, whether the server runs or not."""

import asyncio
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullbox.cli.options import installation_options, json_option
from hullbox.cli.output import print_table
from hullbox.config.layout import Layout
from hullbox.config.settings import load_settings
from hullbox.domain.errors import InvalidError
from hullbox.domain.image import ImageReference
from hullbox.host import privileges

if TYPE_CHECKING:
    from hullbox.worker.oci.library import ImportedImages


def _library(command: str, **flags: Any) -> "ImportedImages":
    from hullbox.server import data_directory
    from hullbox.worker.oci.library import ImportedImages

    privileges.require_root(f"images {command}")
    data_directory.ensure_format(Layout((settings := load_settings(**flags)).data_dir))
    return ImportedImages(settings)


@click.group()
def images() -> None:
    """Keep container images here, for templates to be built from without a registry."""


@images.command("import")
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, exists=True, dir_okay=False, allow_dash=True))
@click.option("--as", "reference", required=True, metavar="REFERENCE", help="What templates call it, as python:3.13.")
def import_image(archive: Path, reference: str, **flags: Any) -> None:
    """Import an OCI or Docker archive, or a tarball of a root filesystem. It may be compressed, and - is stdin."""
    from hullbox.cli.progress import step

    if (name := ImageReference.parse(reference)).is_base:
        raise InvalidError(f"{reference} always means the built-in template `base`. Choose another name.")
    library = _library("import", **flags)
    library.drop_abandoned()
    with step(f"Importing {archive}"), click.open_file(archive, "rb") as file:
        found = asyncio.run(library.add(file, name))
    click.echo(f"Imported {found.reference} ({found.size_bytes >> 20} MiB).")


@images.command("list")
@installation_options
@json_option
def list_images(as_json: bool, **flags: Any) -> None:
    """List the imported images."""
    found = _library("list", **flags).all()
    if as_json:
        click.echo(json.dumps([one.model_dump(mode="json", exclude={"format_version"}) for one in found]))
    else:
        rows = [(one.reference, f"{one.size_bytes >> 20} MiB", f"{one.imported_at:%Y-%m-%d %H:%M}") for one in found]
        print_table([("REFERENCE", "SIZE", "IMPORTED (UTC)"), *rows])


@images.command("rm")
@installation_options
@click.argument("reference")
def remove_image(reference: str, **flags: Any) -> None:
    """Remove an imported image. Templates that were built from it stay."""
    _library("rm", **flags).remove(ImageReference.parse(reference))
    click.echo("Removed.")
