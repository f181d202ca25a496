"""Defines `hullbox images`. These commands work on the data directory, whether or not the server is running."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullbox.cli.options import installation_options, json_option
from hullbox.cli.output import print_json, print_table
from hullbox.cli.progress import step
from hullbox.config.layout import Layout
from hullbox.config.settings import load_settings
from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.built_in import template_for_image
from hullbox.domain.templates.image import ImageReference
from hullbox.host import privileges
from hullbox.server import data_directory

if TYPE_CHECKING:
    from hullbox.worker.oci.library import ImportedImages


@click.group()
def images() -> None:
    """Keep container images on this host, so that templates can be built from them without a registry.

    These commands need root.
    """


@images.command("import")
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--as",
    "reference",
    required=True,
    metavar="REFERENCE",
    help="Give it this name, such as python:3.13, for templates to refer to.",
)
def import_image(archive: Path, reference: str, **flags: Any) -> None:
    """Import a container image from a file.

    ARCHIVE is an OCI archive, a Docker archive or a tar file of a root filesystem, and it may be compressed. Pass - to
    read it from standard input.
    """
    parsed_reference = ImageReference.parse(reference)
    if built_in := template_for_image(parsed_reference, in_dockerfile=False):
        raise InvalidError(f"{reference} always means the built-in template `{built_in.name}`. Choose another name.")
    imported_images = _open_imported_images("import", flags)
    imported_images.remove_abandoned()
    with step(f"Importing {archive}"), click.open_file(archive, "rb") as file:
        image = asyncio.run(imported_images.add(file, parsed_reference))
    click.echo(f"Imported {image.reference} ({image.size_bytes >> 20} MiB).")


@images.command("list")
@installation_options
@json_option
def list_images(as_json: bool, **flags: Any) -> None:
    """List the imported images."""
    all_images = _open_imported_images("list", flags).all()
    if as_json:
        print_json([image.model_dump(mode="json", exclude={"format_version"}) for image in all_images])
        return
    rows = [("REFERENCE", "SIZE", "IMPORTED (UTC)")]
    for image in all_images:
        rows.append((image.reference, f"{image.size_bytes >> 20} MiB", f"{image.imported_at:%Y-%m-%d %H:%M}"))
    print_table(rows)


@images.command("rm")
@installation_options
@click.argument("reference")
def remove_image(reference: str, **flags: Any) -> None:
    """Remove an imported image.

    Templates that were built from it keep working.
    """
    _open_imported_images("rm", flags).remove(ImageReference.parse(reference))
    click.echo("Removed.")


def _open_imported_images(subcommand: str, flags: dict[str, Any]) -> "ImportedImages":
    from hullbox.worker.oci.library import ImportedImages  # This is slow, and `--help` does not need it.

    privileges.require_root(f"images {subcommand}")
    settings = load_settings(**flags)
    data_directory.ensure_format(Layout(settings.data_dir))
    return ImportedImages(settings)
