"""Writes and reads an image as a directory, in the form of skopeo's `dir` transport with uncompressed layers."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated

from pydantic import BaseModel, Field, ValidationError

from hullbox.domain.errors import BuildError
from hullbox.domain.templates.image import ImageConfig
from hullbox.worker.oci.confinement import Confinement, LineHandler

DIRECTORY = "image"
"""This is the name of the image's directory inside a confinement's."""
MANIFEST = "manifest.json"
MAX_JSON_BYTES = 4 * 1024 * 1024
_MAX_LAYERS = 500


class _Blob(BaseModel):
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]

    @property
    def file_name(self) -> str:
        return self.digest.removeprefix("sha256:")


class _Manifest(BaseModel):
    config: _Blob
    layers: Annotated[list[_Blob], Field(max_length=_MAX_LAYERS)]


class _ContainerSettings(BaseModel):
    env: Annotated[list[str] | None, Field(alias="Env")] = None
    user: Annotated[str | None, Field(alias="User")] = None
    workdir: Annotated[str | None, Field(alias="WorkingDir")] = None
    shell: Annotated[list[str] | None, Field(alias="Shell")] = None
    triggers: Annotated[list[str] | None, Field(alias="OnBuild")] = None

    def to_config(self) -> ImageConfig:
        assignments = [entry for entry in self.env or () if "=" in entry[1:]]
        return ImageConfig(
            env=dict(assignment.split("=", 1) for assignment in assignments),
            user=self.user or "",
            workdir=self.workdir or "",
            shell=tuple(self.shell or ()),
            triggers=tuple(self.triggers or ()),
        )


class _Configuration(BaseModel):
    architecture: Annotated[str, Field(pattern=r"^\w{0,30}$")] = ""
    os: Annotated[str, Field(pattern=r"^\w{0,30}$")] = ""
    config: _ContainerSettings | None = None


@dataclass(frozen=True)
class Image:
    """Holds an image's settings, and its layers as open tar files from the lowest to the highest."""

    config: ImageConfig
    layers: list[IO[bytes]]


async def copy_with_skopeo(
    confinement: Confinement,
    source: str,
    *options: str,
    env: dict[str, str] | None = None,
    on_line: LineHandler | None = None,
) -> None:
    """Copy an image into the confinement's directory DIRECTORY. `source` starts with one of skopeo's transports."""
    command = ["skopeo", "--insecure-policy", "--override-os=linux", "--override-arch=amd64", "--tmpdir=/tmp"]
    # An empty file keeps skopeo from using the host's own configuration of registries.
    command += [f"--registries-conf={confinement.write_file('registries.conf', b'')}"]
    command += ["copy", "--dest-decompress", "--remove-signatures", *options, source, f"dir:/tmp/{DIRECTORY}"]
    try:
        await confinement.run(*command, env=env, on_line=on_line)
    except BuildError as error:
        fatal_line = re.search(r'level=fatal msg="(?:initializing source \S+ )?(.*)"', str(error))
        cause = fatal_line[1].replace('\\"', '"') if fatal_line else str(error)
        raise BuildError(cause) from None


@contextmanager
def open_image(directory: Path) -> Iterator[Image]:
    """Open the image in a directory, or raise `BuildError`. It stays readable if the directory is removed meanwhile."""
    with ExitStack() as open_files:
        directory_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        open_files.callback(os.close, directory_fd)

        def open_file(name: str) -> IO[bytes]:
            return open_files.enter_context(open_untrusted_file(name, directory_fd))

        try:
            manifest = _Manifest.model_validate_json(open_file(MANIFEST).read(MAX_JSON_BYTES))
            configuration_json = open_file(manifest.config.file_name).read(MAX_JSON_BYTES)
            configuration = _Configuration.model_validate_json(configuration_json)
            layers = [open_file(layer.file_name) for layer in manifest.layers]
        except (ValidationError, OSError):
            raise BuildError("It is not a container image, or its manifest is damaged") from None
        platform = f"{configuration.os or 'linux'}/{configuration.architecture or 'amd64'}"
        if platform != "linux/amd64":
            raise BuildError(f"The image is for {platform}. Build it with --platform linux/amd64.")
        container_settings = configuration.config or _ContainerSettings()
        yield Image(container_settings.to_config(), layers)


def open_untrusted_file(path: str | Path, directory_fd: int | None = None) -> IO[bytes]:
    """Open a file that a confined program has written. A link, a pipe or a device raises `OSError`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb")
