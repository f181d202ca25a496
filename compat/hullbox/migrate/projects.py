"""Finds and reads template projects: an `e2b.toml`, an `e2b.Dockerfile`, or both."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from hullbox.domain.errors import InvalidError
from hullbox.domain.template import TEMPLATE_ID
from hullbox.web.bodies import describe

MAX_FILE_BYTES = 1024 * 1024
_CONFIG = re.compile(r"e2b(\..+)?\.toml")
_DOCKERFILE = "e2b.Dockerfile"
_PASSED_OVER = {"node_modules", "site-packages", "__pycache__"}


def read_text(path: Path) -> str:
    """As any editor saves it."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InvalidError(f"{path} is over {MAX_FILE_BYTES} bytes")
        return re.sub(r"\r\n?", "\n", raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise InvalidError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


class _Config(BaseModel):
    template_id: str = ""
    template_name: str = ""
    dockerfile: str = ""
    start_cmd: str = ""
    ready_cmd: str = ""
    cpu_count: int = 2
    memory_mb: int = 1024


@dataclass(frozen=True)
class Project:
    folder: Path
    dockerfile: Path
    name: str
    template_id: str = ""
    start_command: str = ""
    ready_command: str = ""
    start_user: str = ""
    vcpus: int = 2
    memory_mib: int = 1024

    @staticmethod
    def dockerfile_in(folder: Path) -> Path:
        return folder / (_DOCKERFILE if (folder / _DOCKERFILE).exists() else "Dockerfile")

    @classmethod
    def read(cls, path: Path) -> "Project":
        """From a file that `find` gave."""
        folder = path.parent
        try:
            config = _Config() if path.name == _DOCKERFILE else _Config(**tomllib.loads(read_text(path)))
        except tomllib.TOMLDecodeError as error:
            raise InvalidError(f"{path} is not valid TOML: {error}") from None
        except ValidationError as error:
            raise InvalidError(f"{path}: {describe(error, 'it')}") from None
        given_id, by_folder = (
            config.template_id.strip().lower(),
            re.sub(r"[^a-z0-9_-]+", "-", folder.resolve().name.lower()),
        )
        return cls(
            folder,
            folder / config.dockerfile.replace("\\", "/") if config.dockerfile else cls.dockerfile_in(folder),
            # Newer names begin with their team's, which is not ours.
            name=config.template_name.strip().lower().rpartition("/")[2] or given_id or by_folder,
            template_id=given_id if TEMPLATE_ID.fullmatch(given_id) else "",
            start_command=config.start_cmd,
            ready_command=config.ready_cmd,
            start_user="root" if config.start_cmd else "",
            vcpus=config.cpu_count,
            memory_mib=config.memory_mb,
        )


def find(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if name not in _PASSED_OVER and not name.startswith(".git"))
        configs = sorted(filter(_CONFIG.fullmatch, names))
        yield from (Path(folder, name) for name in configs)
        if _DOCKERFILE in names and not any(_may_use_default(Path(folder, name)) for name in configs):
            yield Path(folder, _DOCKERFILE)


def _may_use_default(config: Path) -> bool:
    try:
        return Project.read(config).dockerfile == config.with_name(_DOCKERFILE)
    except InvalidError:
        return True
