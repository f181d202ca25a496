"""The JSON with which E2B's clients describe a build."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.machine import Size, Startup
from hullbox.domain.recipe import Copy, Recipe, RegistryLogin, Run, SetEnv, SetUser, SetWorkdir, Step
from hullbox.e2b.errors import refuse_unsupported
from hullbox.web.bodies import Body

_DEFAULT_IMAGE = "e2bdev/base"
# Clients parse a Dockerfile themselves, and some leave its carriage returns in.
Text = Annotated[str, AfterValidator(lambda text: text.replace("\r\n", "\n").removesuffix("\r"))]


class NewBuild(Body):
    name: Annotated[str | None, Field(max_length=1024)] = None
    alias: Annotated[str | None, Field(max_length=1024)] = None
    tags: list[str] | None = None
    vcpus: Annotated[int | None, Field(alias="cpuCount")] = None
    memory_mib: Annotated[int | None, Field(alias="memoryMB")] = None
    max_vcpus: Annotated[int | None, Field(alias="maxCpuCount")] = None
    max_memory_mib: Annotated[int | None, Field(alias="maxMemoryMB")] = None
    min_free_disk_mib: Annotated[int | None, Field(alias="minFreeDiskMb")] = None

    def size(self) -> Size:
        size = Size(2 if self.vcpus is None else self.vcpus, 1024 if self.memory_mib is None else self.memory_mib)
        refuse_unsupported(
            {
                "maxCpuCount": self.max_vcpus not in (None, size.vcpus),
                "maxMemoryMB": self.max_memory_mib not in (None, size.memory_mib),
                "minFreeDiskMb": self.min_free_disk_mib,
            }
        )
        return size


class _Password(Body):
    type: Literal["registry"]
    username: str
    password: str

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("basic", self.username, self.password)


class _Aws(Body):
    type: Literal["aws"]
    key_id: Annotated[str, Field(alias="awsAccessKeyId")]
    secret: Annotated[str, Field(alias="awsSecretAccessKey")]
    region: Annotated[str, Field(alias="awsRegion")]

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("ecr", self.key_id.strip(), self.secret.strip(), self.region.strip())


class _Gcp(Body):
    type: Literal["gcp"]
    account: Annotated[str, Field(alias="serviceAccountJson")]

    def to_login(self) -> RegistryLogin:
        return RegistryLogin("basic", "_json_key", self.account.removeprefix("\ufeff"))


class _Step(Body):
    type: str
    args: list[Text] | None = None
    files_hash: Annotated[str | None, Field(alias="filesHash", pattern=r"^([0-9a-f]{64})?$")] = None
    force: bool | None = None

    def to_step(self, number: int) -> Step:
        match self.type.upper(), self.args or []:
            case "RUN", [command, *user] if len(user) <= 1:
                return Run(command, *user)
            case "ENV" | "ARG", pairs if pairs and not len(pairs) % 2:
                return SetEnv(tuple(zip(pairs[::2], pairs[1::2], strict=True)))
            case "USER", [name]:
                return SetUser(name.strip())
            case "WORKDIR", [path]:
                return SetWorkdir(path)
            case "COPY" | "ADD", [source, target, *rest] if self.files_hash:
                owner, mode, *_ = *rest, "", ""
                if re.fullmatch(r"(0*[0-7]{1,4})?", mode):
                    return Copy(source, target, self.files_hash, owner, int(mode, 8) if mode else None)
        raise InvalidError(
            f"Step {number}, {self.type[:50]!r}, is not RUN [command, user], ENV [name, value, ...], USER [name], "
            "WORKDIR [path] or, with a filesHash, COPY [source, target, owner, octal mode]"
        )


class BuildStart(Body):
    image: Annotated[Text | None, Field(alias="fromImage")] = None
    template: Annotated[Text | None, Field(alias="fromTemplate")] = None
    registry: Annotated[
        Annotated[_Password | _Aws | _Gcp, Field(discriminator="type")] | None, Field(alias="fromImageRegistry")
    ] = None
    force: bool | None = None
    steps: list[_Step] | None = None
    start: Annotated[Text | None, Field(alias="startCmd")] = None
    ready: Annotated[Text | None, Field(alias="readyCmd")] = None

    def to_recipe(self) -> Recipe:
        steps = list(enumerate(self.steps or (), 1))
        return Recipe(
            image=self.image or (None if self.template else _DEFAULT_IMAGE),
            template=self.template or None,
            steps=tuple(step.to_step(number) for number, step in steps),
            startup=Startup(self.start or "", self.ready or ""),
            login=self.registry.to_login() if self.registry else None,
            fresh_from=0 if self.force else next((number for number, step in steps if step.force), None),
        )
