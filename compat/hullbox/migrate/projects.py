"""Finds and reads template projects: an `e2b.toml`, an `e2b.Dockerfile`, or both."""

import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hullbox.domain.errors import InvalidError
from hullbox.domain.template import TEMPLATE_ID
from hullbox.web.bodies import describe

MAX_FILE_BYTES = 1024 * 1024
_CONFIG = re.compile(r"e2b(\..+)?\.toml")
_DOCKERFILE = "e2b.Dockerfile"
_ALIASES = {"name": "template_name", "id": "template_id"}
_PASSED_OVER = {"node_modules", "site-packages", "__pycache__"}


def read_text(path: Path) -> str:
    """Read a text file, however an editor has saved it."""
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
    """A Dockerfile, the folder that it takes files from, and the settings of its template."""

    folder: Path
    dockerfile: Path
    name: str
    template_id: str = ""
    start_command: str = ""
    ready_command: str = ""
    start_user: str = ""
    vcpus: int = 2
    memory_mib: int = 1024
    has_config: bool = False
    """Whether it has an `e2b.toml`. E2B ignores the last USER, WORKDIR and CMD of such a project in its sandboxes."""
    notes: tuple[str, ...] = ()
    """One sentence for each key of its `e2b.toml` that is not used."""

    @staticmethod
    def dockerfile_in(folder: Path) -> Path:
        """Return the Dockerfile that a folder's project uses when it names none."""
        own = _in_any_case(folder / _DOCKERFILE)
        return own if own.exists() else _in_any_case(folder / "Dockerfile")

    @classmethod
    def read(cls, path: Path) -> "Project":
        """Read the project of a file that `find` gave."""
        has_config = path.suffix == ".toml"
        settings, notes = _settings(_read_toml(path)) if has_config else ({}, [])
        try:
            config = _Config(**settings)
        except ValidationError as error:
            raise InvalidError(f"{path}: {describe(error, 'it')}") from None
        given_id = config.template_id.strip().lower()
        if given_id and not TEMPLATE_ID.fullmatch(given_id):
            notes.append(
                f"The template_id {given_id[:100]!r} is not kept, since an id has 16 to 32 letters and digits."
            )
        # Newer names begin with their team's, which is not ours.
        name = config.template_name.strip().lower().rpartition("/")[2]
        folder, dockerfile = _locate(path.parent, config.dockerfile) if has_config else (path.parent, path)
        return cls(
            folder,
            dockerfile,
            name=name or given_id or re.sub(r"[^a-z0-9_-]+", "-", path.parent.resolve().name.lower()),
            template_id=given_id if TEMPLATE_ID.fullmatch(given_id) else "",
            start_command=config.start_cmd,
            ready_command=config.ready_cmd,
            start_user="root" if config.start_cmd else "",
            vcpus=config.cpu_count,
            memory_mib=config.memory_mb,
            has_config=has_config,
            notes=tuple(notes),
        )


def find(top: Path) -> list[Path]:
    """List one file for each project under a folder: its `e2b.toml`, or an `e2b.Dockerfile` that none of those uses."""
    configs, found = [], []
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if name not in _PASSED_OVER and not name.startswith(".git"))
        here = [Path(folder, name) for name in sorted(names) if _is_config(Path(folder, name))]
        configs += here
        found += here + [Path(folder, name) for name in names if name.lower() == _DOCKERFILE.lower()]
    used = {os.path.realpath(_dockerfile_of(config)) for config in configs}
    return [path for path in found if path in configs or os.path.realpath(path) not in used]


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid TOML: {error}") from None


def _settings(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings at the top of a file or under `[template]`, and a note for every other key."""
    entries = []
    for key, value in document.items():
        entries += [(f"{key}.{k}", v) for k, v in value.items()] if isinstance(value, dict) else [(key, value)]
    settings: dict[str, Any] = {}
    notes = []
    # E2B's own spelling comes first, and so wins.
    for key, value in sorted(entries, key=lambda entry: entry[0] not in _Config.model_fields):
        name = _ALIASES.get(key.removeprefix("template."), key.removeprefix("template."))
        if name not in _Config.model_fields:
            notes.append(f"The key {key[:100]} has no effect here.")
        elif settings.setdefault(name, value) != value:
            notes.append(f"The key {key} has no effect, since {name} is set too.")
    return settings, notes


def _is_config(path: Path) -> bool:
    """A file such as `e2b.prod.toml` is a project if it has one of E2B's keys. `e2b.pyproject.toml` has none."""
    if not _CONFIG.fullmatch(path.name):
        return False
    try:
        return path.name == "e2b.toml" or bool(_read_toml(path).keys() & {*_Config.model_fields, "template"})
    except InvalidError:
        return True  # Reading the project reports the mistake.


def _dockerfile_of(config: Path) -> Path:
    try:
        return Project.read(config).dockerfile
    except InvalidError:
        return Project.dockerfile_in(config.parent)


def _locate(folder: Path, written: str) -> tuple[Path, Path]:
    """Return the build's context and the Dockerfile that an `e2b.toml` in this folder names."""
    if "\0" in written:
        raise InvalidError(f"The dockerfile of the project in {folder} holds a NUL character")
    if not (relative := written.strip().replace("\\", "/")):
        return folder, Project.dockerfile_in(folder)
    if not os.path.exists(dockerfile := _in_any_case(folder / relative)):
        # With `e2b template build --config sub/e2b.toml`, paths start from the folder in which that ran.
        for root in folder.resolve().parents:
            if (root / relative).is_relative_to(folder.resolve()) and os.path.exists(root / relative):
                return root, root / relative
    return folder, dockerfile


def _in_any_case(path: Path) -> Path:
    """Find a file as macOS and Windows do, on which many projects were written."""
    with suppress(OSError):
        if not path.exists():
            return next((one for one in sorted(path.parent.iterdir()) if one.name.lower() == path.name.lower()), path)
    return path
