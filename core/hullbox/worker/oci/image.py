"""An image in a folder, as skopeo's `dir` transport writes it, with its layers uncompressed."""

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
from hullbox.domain.image import ImageConfig
from hullbox.worker.oci.confinement import Confinement, Say

FOLDER, MANIFEST = "image", "manifest.json"
MAX_JSON_BYTES = 4 * 1024 * 1024
_MAX_LAYERS = 500


class _Blob(BaseModel):
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]

    @property
    def name(self) -> str:
        return self.digest.removeprefix("sha256:")


class _Manifest(BaseModel):
    config: _Blob
    layers: Annotated[list[_Blob], Field(max_length=_MAX_LAYERS)]


class _Process(BaseModel):
    env: Annotated[list[str] | None, Field(alias="Env")] = None
    user: Annotated[str | None, Field(alias="User")] = None
    workdir: Annotated[str | None, Field(alias="WorkingDir")] = None
    shell: Annotated[list[str] | None, Field(alias="Shell")] = None
    triggers: Annotated[list[str] | None, Field(alias="OnBuild")] = None

    def to_config(self) -> ImageConfig:
        env = dict(pair.split("=", 1) for pair in self.env or () if "=" in pair[1:])
        return ImageConfig(
            env, self.user or "", self.workdir or "", tuple(self.shell or ()), tuple(self.triggers or ())
        )


class _Configuration(BaseModel):
    architecture: Annotated[str, Field(pattern=r"^\w{0,30}$")] = ""
    os: Annotated[str, Field(pattern=r"^\w{0,30}$")] = ""
    config: _Process | None = None


@dataclass(frozen=True)
class Image:
    config: ImageConfig
    layers: list[IO[bytes]]


async def copy(confinement: Confinement, source: str, *options: str, env: dict[str, str], say: Say | None) -> None:
    """Into FOLDER."""
    try:
        await confinement.run(
            *("skopeo", "--insecure-policy", "--override-os=linux", "--override-arch=amd64", "--tmpdir=/tmp", "copy"),
            *("--dest-decompress", "--remove-signatures", *options, source, f"dir:/tmp/{FOLDER}"),
            env=env | {"CONTAINERS_REGISTRIES_CONF": confinement.put("registries.conf", b"")},
            say=say,
        )
    except BuildError as error:
        fatal = re.search(r'level=fatal msg="(?:initializing source \S+ )?(.*)"', str(error))
        raise BuildError(fatal[1].replace('\\"', '"') if fatal else str(error)) from None


@contextmanager
def opened(folder: Path) -> Iterator[Image]:
    """It stays whole if the folder is removed meanwhile."""
    with ExitStack() as held:
        held.callback(os.close, place := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        try:
            manifest = _Manifest.model_validate_json(held.enter_context(regular(MANIFEST, place)).read(MAX_JSON_BYTES))
            raw = held.enter_context(regular(manifest.config.name, place)).read(MAX_JSON_BYTES)
            configuration = _Configuration.model_validate_json(raw)
            layers = [held.enter_context(regular(layer.name, place)) for layer in manifest.layers]
        except (ValidationError, OSError):
            raise BuildError("It is not a container image, or its manifest is damaged") from None
        if (platform := f"{configuration.os or 'linux'}/{configuration.architecture or 'amd64'}") != "linux/amd64":
            raise BuildError(f"The image is for {platform}. Build it with --platform linux/amd64.")
        yield Image((configuration.config or _Process()).to_config(), layers)


def regular(path: str | Path, folder: int | None = None) -> IO[bytes]:
    """Opens what a confined program has written."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return open(descriptor, "rb")
