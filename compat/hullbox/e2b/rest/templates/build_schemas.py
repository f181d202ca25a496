"""Defines the JSON with which E2B's clients describe a build, and turns it into a recipe."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.machine import Size, Startup
from hullbox.domain.templates.recipe import Copy, Recipe, RegistryLogin, Run, SetEnv, SetUser, SetWorkdir, Step
from hullbox.e2b.rest.models import RequestBody

_DEFAULT_IMAGE = "e2bdev/base"
_DEFAULT_VCPUS = 2
_DEFAULT_MEMORY_MIB = 1024
_OPTIONAL_OCTAL_MODE = re.compile(r"(0*[0-7]{1,4})?")
# Clients parse a Dockerfile themselves, and some leave its carriage returns in.
Text = Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n").removesuffix("\r"))]


class NewBuild(RequestBody):
    """Names a template and gives its size, in the first of the two requests that begin a build."""

    name: Annotated[str | None, Field(max_length=1024)] = None
    alias: Annotated[str | None, Field(max_length=1024)] = None
    tags: list[str] | None = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None
    max_vcpus: Annotated[int | None, Field(alias="maxCpuCount")] = None
    max_memory_mib: Annotated[int | None, Field(alias="maxMemoryMB")] = None
    min_free_disk_mib: Annotated[int | None, Field(alias="minFreeDiskMb")] = None

    def size(self) -> Size:
        return Size(
            vcpus=_DEFAULT_VCPUS if self.vcpus is None else self.vcpus,
            memory_mib=_DEFAULT_MEMORY_MIB if self.memory_mib is None else self.memory_mib,
        )


class _PasswordLogin(RequestBody):
    """Logs in to a registry with a user name and a password."""

    type: Literal["registry"]
    username: str
    password: str

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("basic", self.username, self.password)


class _AwsLogin(RequestBody):
    """Logs in to Amazon's registry with an access key."""

    type: Literal["aws"]
    key_id: Annotated[str, Field(alias="awsAccessKeyId")]
    secret: Annotated[str, Field(alias="awsSecretAccessKey")]
    region: Annotated[str, Field(alias="awsRegion")]

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("ecr", self.key_id.strip(), self.secret.strip(), self.region.strip())


class _GcpLogin(RequestBody):
    """Logs in to Google's registry with a service account."""

    type: Literal["gcp"]
    account: Annotated[str, Field(alias="serviceAccountJson")]

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("basic", "_json_key", self.account.removeprefix("\ufeff"))


class _Step(RequestBody):
    """Describes one step of a build as an instruction and its arguments."""

    type: str
    args: list[Text] | None = None
    files_hash: Annotated[str | None, Field(alias="filesHash", pattern=r"^([0-9a-f]{64})?$")] = None
    force: bool | None = None

    def to_step(self, number: int) -> Step:
        match self.type.upper(), self.args or []:
            case "RUN", [command, *user] if len(user) <= 1:
                return Run(command, *user)
            case "ENV" | "ARG", pairs if pairs and len(pairs) % 2 == 0:
                return SetEnv(tuple(zip(pairs[::2], pairs[1::2], strict=True)))
            case "USER", [name]:
                return SetUser(name.strip())
            case "WORKDIR", [path]:
                return SetWorkdir(path)
            case "COPY" | "ADD", [source, target, *options] if self.files_hash:
                owner = options[0] if options else ""
                mode = options[1] if len(options) > 1 else ""
                if _OPTIONAL_OCTAL_MODE.fullmatch(mode):
                    return Copy(source, target, self.files_hash, owner, int(mode, 8) if mode else None)
        raise InvalidError(
            f"Step {number}, {self.type[:50]!r}, is not RUN [command, user], ENV [name, value, ...], USER [name], "
            "WORKDIR [path] or, with a filesHash, COPY [source, target, owner, octal mode]"
        )


_Login = Annotated[_PasswordLogin | _AwsLogin | _GcpLogin, Field(discriminator="type")]


class BuildStart(RequestBody):
    """Gives a build's base image and its steps, in the request that starts it."""

    image: Annotated[Text | None, Field(alias="fromImage")] = None
    template: Annotated[Text | None, Field(alias="fromTemplate")] = None
    registry: Annotated[_Login | None, Field(alias="fromImageRegistry")] = None
    force: bool | None = None
    steps: list[_Step] | None = None
    start: Annotated[Text | None, Field(alias="startCmd")] = None
    ready: Annotated[Text | None, Field(alias="readyCmd")] = None

    def to_recipe(self) -> Recipe:
        default_image = None if self.template else _DEFAULT_IMAGE
        return Recipe(
            image=self.image or default_image,
            template=self.template or None,
            steps=tuple(step.to_step(number) for number, step in enumerate(self.steps or (), 1)),
            startup=Startup(self.start or "", self.ready or ""),
            login=self.registry.to_login() if self.registry else None,
            fresh_from=self._first_forced_step(),
        )

    def _first_forced_step(self) -> int | None:
        """Return the number of the first step that may not come from the cache. 0 stands for the whole build."""
        if self.force:
            return 0
        for number, step in enumerate(self.steps or (), 1):
            if step.force:
                return number
        return None
