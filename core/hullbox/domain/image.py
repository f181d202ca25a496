"""References to OCI images, and the operator's rules for them. Free of I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hullbox.domain.errors import InvalidError

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_MAX_CHARACTERS = 600
_HOST = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?(?::[0-9]{1,5})?"
_PART = r"[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?"
_VERSION = r"(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?"
_IMAGE = re.compile(rf"({_PART}(?:/{_PART})*){_VERSION}", re.ASCII)


@dataclass(frozen=True)
class ImageConfig:
    """The settings of an image that a build inherits."""

    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = ""
    shell: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    """The instructions of its ONBUILD lines."""


@dataclass(frozen=True)
class ImageReference:
    registry: str
    repository: str
    version: str
    """`:tag` or `@digest`."""

    @classmethod
    def parse(cls, text: str) -> "ImageReference":
        registry, rest = _split_registry(text.strip())
        match = _IMAGE.fullmatch(rest) if len(text) <= _MAX_CHARACTERS else None
        if match is None or not re.fullmatch(_HOST, registry):
            shown = re.sub(r"[^/]*@(?!sha256:)", "", text[:200])  # It may hold a password.
            raise InvalidError(f"{shown!r} is not an image such as python:3.13 or registry.example.com/team/app:v1")
        repository = f"library/{match[1]}" if registry == _HUB and "/" not in match[1] else match[1]
        return cls(registry, repository, f"@{match[3]}" if match[3] else f":{match[2] or 'latest'}")

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}{self.version}"

    @property
    def is_base(self) -> bool:
        return (self.registry, self.repository) == (_HUB, "e2bdev/base")

    @property
    def is_interpreter(self) -> bool:
        return (self.registry, self.repository) == (_HUB, "e2bdev/code-interpreter")

    def rewritten(self, rules: Mapping[str, str]) -> "ImageReference":
        """By the longest prefix that ends where a part of the reference does."""
        for prefix in sorted(rules, key=len, reverse=True):
            rest = str(self).removeprefix(prefix)
            if rest != str(self) and (rest[:1] in "/" or rest == self.version):
                has_version = bool(re.search(r"/.*[:@]", rules[prefix]))
                return ImageReference.parse(rules[prefix] + ("" if has_version else rest or self.version))
        return self


def _split_registry(text: str) -> tuple[str, str]:
    first, slash, rest = text.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return _HUB if first.lower() in _HUB_ALIASES else first.lower(), rest
    return _HUB, text


def parse_prefix(text: str) -> str:
    """For settings. It begins with a registry's host."""
    registry, rest = _split_registry(text.strip().rstrip("/") + "/")
    if registry == _HUB and rest == text.strip().rstrip("/") + "/":
        registry = ""
    if not re.fullmatch(_HOST, registry) or (rest and not _IMAGE.fullmatch(rest[:-1])):
        raise ValueError(f"{text!r} does not begin an image's full name, as docker.io or docker.io/library/python do")
    return f"{registry}/{rest}"[:-1]


def parse_registry(text: str) -> str:
    """For settings. Returns it as `scheme://host:port`."""
    match = re.fullmatch(rf"(?:(https?)://)?({_HOST})/?", text.strip().lower())
    host, _, port = match[2].partition(":") if match else ("", "", "")
    if match is None or not 0 < int(port or 1) < 65536:
        raise ValueError(f"{text!r} is not a registry such as registry.example.com or http://localhost:5000")
    return f"{match[1] or 'https'}://{host}:{int(port or (80 if match[1] == 'http' else 443))}"
