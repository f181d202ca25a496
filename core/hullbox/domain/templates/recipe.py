"""Defines the recipe that a template is built from, and expands the variables in its steps.

The class names and fields of the steps are hashed into the keys of the build cache. Renaming one discards that cache.
"""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hullbox.domain.dockerfile.parsing import Dockerfile
from hullbox.domain.sandboxes.machine import Startup

_VARIABLE = re.compile(
    r"""
      \\(?P<dollar>\$)
    | \$(?P<bare_name>[A-Za-z_]\w*)
    | \$\{
        (?P<braced_name>[A-Za-z_]\w*)
        (?: (?P<colon>:?) (?P<sign>[-+]) (?P<word>[^{}]*(?:\{[^{}]*\}[^{}]*)*) )?
      \}
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Run:
    """Runs a shell command, as RUN does in a Dockerfile."""

    command: str
    user: str = ""
    """If this is empty, the command runs as the build's current user."""


@dataclass(frozen=True)
class SetEnv:
    """Sets environment variables, as ENV does in a Dockerfile."""

    variables: tuple[tuple[str, str], ...]
    """Each pair is a name and its value."""


@dataclass(frozen=True)
class SetUser:
    """Sets the user that later commands run as, as USER does in a Dockerfile."""

    name: str


@dataclass(frozen=True)
class SetWorkdir:
    """Sets the directory that later commands run in, as WORKDIR does in a Dockerfile."""

    path: str

    def after(self, workdir: str) -> str:
        """Return the new working directory as an absolute path, given the one before this step."""
        return posixpath.normpath("/" + posixpath.join(workdir, self.path).lstrip("/"))


@dataclass(frozen=True)
class Copy:
    """Copies files that the client has uploaded onto the disk, as COPY does in a Dockerfile."""

    source: str
    target: str
    upload: str
    """This is the hash under which the client has uploaded the files, as a gzipped tar file."""
    owner: str = ""
    mode: int | None = None


Step = Run | SetEnv | SetUser | SetWorkdir | Copy


@dataclass(frozen=True)
class RegistryLogin:
    """Holds the login with which a build pulls its image from a private registry."""

    kind: Literal["basic", "ecr"]
    """`basic` is a user's name and a password. `ecr` is an AWS access key, for Amazon's Elastic Container Registry."""
    name: str
    """This is the user's name, or the id of the access key."""
    secret: str = field(repr=False)
    region: str = ""
    """Only the kind `ecr` has an AWS region."""


@dataclass(frozen=True)
class DockerBuild:
    """Asks for a Dockerfile to be built as Docker would build it, and then prepared as E2B prepares an image."""

    dockerfile: Dockerfile
    uploads: Mapping[int, str]
    """This maps an instruction's first line number to the upload with the files that it takes from the context."""
    context: str = ""
    """An instruction that `uploads` does not list takes its files from this upload."""
    sets_defaults: bool = True
    """This says whether the file's last USER, WORKDIR, ENTRYPOINT and CMD apply to sandboxes."""


@dataclass(frozen=True)
class Recipe:
    """Says what a build starts from, and which steps it then runs.

    It starts from exactly one of `image`, `template` and `docker`.
    """

    image: str | None
    template: str | None
    steps: tuple[Step, ...] = ()
    startup: Startup = field(default_factory=Startup)
    login: RegistryLogin | None = None
    fresh_from: int | None = None
    """The cache is not used from this step on. The first step is 1, and 0 is what the build starts from."""
    docker: DockerBuild | None = None


def describe(step: Step) -> str:
    """Return a step as a line like a Dockerfile's, for the build's log. The values of variables are left out."""
    match step:
        case Run():
            return f"RUN {step.command}"
        case SetEnv():
            return f"ENV {' '.join(name for name, _ in step.variables)}"
        case SetUser():
            return f"USER {step.name}"
        case SetWorkdir():
            return f"WORKDIR {step.path}"
        case Copy():
            return f"COPY {step.source} {step.target}"


def needs_disk(step: Step) -> bool:
    """Say whether a step changes the disk. Setting variables does so only for PATH, which also goes in the profile."""
    return not isinstance(step, SetEnv) or "PATH" in dict(step.variables)


def expanded(step: Step, variables: Mapping[str, str], max_characters: int) -> Step:
    """Return the step with its variables expanded. A command is left to its shell, and a source to the client."""

    def expand_text(text: str) -> str:
        return expand(text, variables, max_characters)

    match step:
        case SetEnv():
            return SetEnv(tuple((name, expand_text(value)) for name, value in step.variables))
        case SetUser():
            return SetUser(expand_text(step.name))
        case SetWorkdir():
            return SetWorkdir(expand_text(step.path))
        case Copy():
            return replace(step, target=expand_text(step.target), owner=expand_text(step.owner))
    return step


def expand(text: str, variables: Mapping[str, str], max_characters: int) -> str:
    """Expand `$A`, `${A}`, `${A:-else}`, `${A:+then}` and `\\$` as a Dockerfile does.

    A result that is too long is cut to one character over the limit, so that the caller can tell.
    """
    characters_left = max_characters + 1

    def substitute(match: re.Match[str]) -> str:
        nonlocal characters_left
        value = _value_of(match, variables, characters_left)[:characters_left]
        characters_left -= len(value)
        return value

    return _VARIABLE.sub(substitute, text)[: max_characters + 1]


def _value_of(reference: re.Match[str], variables: Mapping[str, str], max_characters: int) -> str:
    if reference["dollar"]:
        return "$"
    value = variables.get(reference["bare_name"] or reference["braced_name"])
    # After a colon, an empty variable counts as one that is not set.
    is_set = bool(value) if reference["colon"] else value is not None
    if reference["sign"] == "+":
        return expand(reference["word"], variables, max_characters) if is_set else ""
    if reference["sign"] == "-" and not is_set:
        return expand(reference["word"], variables, max_characters)
    return value or ""
