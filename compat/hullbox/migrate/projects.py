"""Finds and reads template projects: an `e2b.toml`, an `e2b.Dockerfile`, or both."""

import codecs
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.template import TEMPLATE_ID
from hullbox.web.bodies import describe

MAX_FILE_BYTES = 1024 * 1024
_CONFIG = re.compile(r"e2b(\..+)?\.toml")
_DOCKERFILE = "e2b.Dockerfile"
_ALIASES = {"name": "template_name", "id": "template_id"}
_SKIPPED_DIRECTORIES = {"node_modules", "site-packages", "__pycache__"}


def read_text(path: Path) -> str:
    """Read a text file, however an editor has saved it."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InvalidError(f"{path} is over {MAX_FILE_BYTES} bytes")
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
        return re.sub(r"\r\n?", "\n", text)
    except OSError as error:
        raise InvalidError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


class _Config(BaseModel):
    """Holds the keys of an `e2b.toml` that are used, with E2B's defaults."""

    template_id: str = ""
    template_name: str = ""
    dockerfile: str = ""
    start_cmd: str = ""
    ready_cmd: str = ""
    cpu_count: int = 2
    memory_mb: int = 1024


@dataclass(frozen=True)
class Project:
    """Describes one template: its Dockerfile, the directory from which that takes files, and its settings."""

    directory: Path
    dockerfile: Path
    name: str
    template_id: str = ""
    start_command: str = ""
    ready_command: str = ""
    start_user: str = ""
    vcpus: int = 2
    memory_mib: int = 1024
    max_vcpus: int | None = None
    max_memory_mib: int | None = None
    min_free_disk_mib: int | None = None
    has_config: bool = False
    """Whether it has an `e2b.toml`. E2B ignores the last USER, WORKDIR and CMD of such a project in its sandboxes."""
    notes: tuple[str, ...] = ()
    """One sentence for each key of its `e2b.toml` that is not used."""

    @staticmethod
    def dockerfile_in(directory: Path) -> Path:
        """Return the Dockerfile that a directory's project uses when it names none."""
        e2b_dockerfile = _in_any_case(directory / _DOCKERFILE)
        return e2b_dockerfile if e2b_dockerfile.exists() else _in_any_case(directory / "Dockerfile")

    @classmethod
    def read(cls, path: Path) -> "Project":
        """Read a project from its `e2b.toml` or its `e2b.Dockerfile`, as `find` lists them."""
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
        # Newer names have the form "team/name", and that team exists only on E2B.
        name = config.template_name.strip().lower().rpartition("/")[2]
        directory, dockerfile = _locate(path.parent, config.dockerfile) if has_config else (path.parent, path)
        directory_name = re.sub(r"[^a-z0-9_-]+", "-", path.parent.resolve().name.lower())
        return cls(
            directory,
            dockerfile,
            name=name or given_id or directory_name,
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
    """List one file for each project under a directory: its `e2b.toml`, or an `e2b.Dockerfile` that none uses."""
    configs = []
    candidates = []
    for directory, subdirectories, file_names in os.walk(top):
        subdirectories[:] = sorted(
            name for name in subdirectories if name not in _SKIPPED_DIRECTORIES and not name.startswith(".git")
        )
        configs_here = [Path(directory, name) for name in sorted(file_names) if _is_config(Path(directory, name))]
        dockerfiles_here = [Path(directory, name) for name in file_names if name.lower() == _DOCKERFILE.lower()]
        configs += configs_here
        candidates += configs_here + dockerfiles_here
    used_dockerfiles = {os.path.realpath(_dockerfile_of(config)) for config in configs}
    return [path for path in candidates if path in configs or os.path.realpath(path) not in used_dockerfiles]


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidError(f"{path} is not valid TOML: {error}") from None


def _settings(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings at the top of a file or under `[template]`, and a note for every other key."""
    entries = []
    for key, value in document.items():
        if isinstance(value, dict):
            entries += [(f"{key}.{inner_key}", inner_value) for inner_key, inner_value in value.items()]
        else:
            entries.append((key, value))
    settings: dict[str, Any] = {}
    notes = []
    # E2B's own spelling comes first, and so wins.
    for key, value in sorted(entries, key=lambda entry: entry[0] not in _Config.model_fields):
        bare_key = key.removeprefix("template.")
        name = _ALIASES.get(bare_key, bare_key)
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


def _locate(directory: Path, written: str) -> tuple[Path, Path]:
    """Return the build's context and the Dockerfile that an `e2b.toml` in this directory names."""
    if "\0" in written:
        raise InvalidError(f"The dockerfile of the project in {directory} holds a NUL character")
    relative = written.strip().replace("\\", "/")
    if not relative:
        return directory, Project.dockerfile_in(directory)
    dockerfile = _in_any_case(directory / relative)
    if not os.path.exists(dockerfile):
        # With `e2b template build --config sub/e2b.toml`, paths start from the directory in which that ran.
        for root in directory.resolve().parents:
            if (root / relative).is_relative_to(directory.resolve()) and os.path.exists(root / relative):
                return root, root / relative
    return directory, dockerfile


def _in_any_case(path: Path) -> Path:
    """Find a file whatever the case of its name, since many projects were written on macOS or Windows."""
    with suppress(OSError):
        if not path.exists():
            for sibling in sorted(path.parent.iterdir()):
                if sibling.name.lower() == path.name.lower():
                    return sibling
    return path
