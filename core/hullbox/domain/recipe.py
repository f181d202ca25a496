"""What a template is built from. Free of I/O."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hullbox.domain.dockerfile.parsing import Dockerfile
from hullbox.domain.machine import Startup

_VARIABLE = re.compile(r"\\(\$)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:(:?)([-+])([^{}]*(?:\{[^{}]*\}[^{}]*)*))?\}")


@dataclass(frozen=True)
class Run:
    command: str
    user: str = ""


@dataclass(frozen=True)
class SetEnv:
    variables: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class SetUser:
    name: str


@dataclass(frozen=True)
class SetWorkdir:
    path: str

    def after(self, workdir: str) -> str:
        return posixpath.normpath("/" + posixpath.join(workdir, self.path).lstrip("/"))


@dataclass(frozen=True)
class Copy:
    source: str
    target: str
    upload: str
    """The hash under which the client has uploaded a gzipped tar file."""
    owner: str = ""
    mode: int | None = None


Step = Run | SetEnv | SetUser | SetWorkdir | Copy


@dataclass(frozen=True)
class RegistryLogin:
    kind: Literal["basic", "ecr"]
    name: str
    """For ECR, an access key's id."""
    secret: str = field(repr=False)
    region: str = ""


@dataclass(frozen=True)
class DockerBuild:
    """A Dockerfile that is built as Docker would build it, and then prepared as E2B prepares an image."""

    dockerfile: Dockerfile
    uploads: Mapping[int, str]
    """By an instruction's first line, the upload that holds the files which it takes from the context."""
    context: str = ""
    """The upload for every other instruction."""
    sets_defaults: bool = True
    """Whether its last USER, WORKDIR, ENTRYPOINT and CMD apply to sandboxes."""


@dataclass(frozen=True)
class Recipe:
    image: str | None
    template: str | None
    """It has either this, an image or `docker`."""
    steps: tuple[Step, ...] = ()
    startup: Startup = field(default_factory=Startup)
    login: RegistryLogin | None = None
    fresh_from: int | None = None
    """The cache is not used from this step on. The first step is 1, and 0 is what lies under it."""
    docker: DockerBuild | None = None


def describe(step: Step) -> str:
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
    """PATH is also written to the profile."""
    return not isinstance(step, SetEnv) or "PATH" in dict(step.variables)


def expanded(step: Step, variables: Mapping[str, str], max_characters: int) -> Step:
    """A command is left to its shell, and a source to the client."""

    def fill(text: str) -> str:
        return expand(text, variables, max_characters)

    match step:
        case SetEnv():
            return SetEnv(tuple((name, fill(value)) for name, value in step.variables))
        case SetUser():
            return SetUser(fill(step.name))
        case SetWorkdir():
            return SetWorkdir(fill(step.path))
        case Copy():
            return replace(step, target=fill(step.target), owner=fill(step.owner))
    return step


def expand(text: str, variables: Mapping[str, str], max_characters: int) -> str:
    """As a Dockerfile does: `$A`, `${A}`, `${A:-else}`, `${A:+then}` and `\\$`. Too long a result is cut one over."""
    room = max_characters + 1

    def value(match: re.Match[str]) -> str:
        nonlocal room
        escaped, bare, braced, colon, sign, word = match.groups()
        found = variables.get(bare or braced or "")
        if sign and (bool(found) if colon else found is not None) == (sign == "+"):
            found = expand(word, variables, room)
        elif sign == "+":
            found = ""
        room -= len(found := (escaped or found or "")[:room])
        return found

    return _VARIABLE.sub(value, text)[: max_characters + 1]
