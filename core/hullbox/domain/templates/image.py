"""Parses references to OCI images, and the settings with which an operator redirects or restricts them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hullbox.domain.errors import InvalidError

_DOCKER_HUB = "docker.io"
_DOCKER_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_MAX_CHARACTERS = 600
_HOST = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?(?::[0-9]{1,5})?"
_PATH_COMPONENT = r"[a-z0-9](?:[a-z0-9._-]*[a-z0-9])?"
_TAG_AND_DIGEST = r"(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?"
# The groups are the repository, the tag and the digest.
_IMAGE = re.compile(rf"({_PATH_COMPONENT}(?:/{_PATH_COMPONENT})*){_TAG_AND_DIGEST}", re.ASCII)


@dataclass(frozen=True)
class ImageConfig:
    """Holds the settings that a build inherits from the image that it starts from."""

    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = ""
    shell: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    """These are the instructions of the image's ONBUILD lines."""


@dataclass(frozen=True)
class ImageReference:
    """Names an image in full, as `docker.io/library/python:3.13` does."""

    registry: str
    repository: str
    version: str
    """This is `:tag` or `@digest`, with its leading character."""

    @classmethod
    def parse(cls, text: str) -> "ImageReference":
        """Parse a reference, and fill in what it leaves out as Docker does. A digest overrides a tag."""
        registry, path = _split_registry(text.strip())
        match = _IMAGE.fullmatch(path) if len(text) <= _MAX_CHARACTERS else None
        if match is None or not re.fullmatch(_HOST, registry):
            without_password = re.sub(r"[^/]*@(?!sha256:)", "", text[:200])
            raise InvalidError(
                f"{without_password!r} is not an image such as python:3.13 or registry.example.com/team/app:v1"
            )
        repository, tag, digest = match.groups()
        if registry == _DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        version = f"@{digest}" if digest else f":{tag or 'latest'}"
        return cls(registry, repository, version)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}{self.version}"

    @property
    def is_on_docker_hub(self) -> bool:
        return self.registry == _DOCKER_HUB

    def rewritten(self, rules: Mapping[str, str]) -> "ImageReference":
        """Apply the operator's rewrite rules, which map a prefix of a reference to its replacement.

        The longest prefix wins, among those that end where a part of the reference ends. A replacement that has a tag
        or a digest replaces the whole reference.
        """
        full_name = str(self)
        for prefix in sorted(rules, key=len, reverse=True):
            suffix = full_name.removeprefix(prefix)
            if suffix == full_name:
                continue
            if suffix in ("", self.version) or suffix.startswith("/"):
                replacement = rules[prefix]
                has_version = re.search(r"/.*[:@]", replacement)
                if not has_version:
                    replacement += suffix or self.version
                return ImageReference.parse(replacement)
        return self


def parse_prefix(text: str) -> str:
    """Normalise one side of a rewrite rule in the settings. It must begin with a registry's host."""
    prefix = text.strip().rstrip("/") + "/"
    registry, path = _split_registry(prefix)
    names_a_registry = path != prefix and re.fullmatch(_HOST, registry)
    if not names_a_registry or (path and not _IMAGE.fullmatch(path.removesuffix("/"))):
        raise ValueError(f"{text!r} does not begin an image's full name, as docker.io or docker.io/library/python do")
    return f"{registry}/{path}".removesuffix("/")


def parse_registry(text: str) -> str:
    """Normalise a registry's address in the settings to `scheme://host:port`. The default scheme is HTTPS."""
    if match := re.fullmatch(rf"(?:(https?)://)?({_HOST})/?", text.strip().lower()):
        scheme = match[1] or "https"
        host, _, written_port = match[2].partition(":")
        default_port = 80 if scheme == "http" else 443
        port = int(written_port) if written_port else default_port
        if 0 < port < 65536:
            return f"{scheme}://{host}:{port}"
    raise ValueError(f"{text!r} is not a registry such as registry.example.com or http://localhost:5000")


def _split_registry(text: str) -> tuple[str, str]:
    """Return the registry and the rest. As in Docker, the first part is a registry only if it looks like a host."""
    first, slash, path = text.partition("/")
    if not slash or not ("." in first or ":" in first or first == "localhost"):
        return _DOCKER_HUB, text
    registry = first.lower()
    if registry in _DOCKER_HUB_ALIASES:
        return _DOCKER_HUB, path
    return registry, path
