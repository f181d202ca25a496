"""Splits a Dockerfile into its stages, and finds those that the last one needs."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from e2b_dockerfile_utils import DockerfileInstruction, DockerfileSyntaxError, parse_dockerfile_ast

from hullbox.domain.dockerfile.expansion import Expander, check_total_size
from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.image import ImageReference

_NAMES_DEFAULT_USER = re.compile(
    r"\b(chown|chgrp|su|sudo|runuser|usermod|install)\b[^;&|\n]{0,200}[\s:'\"]user(?![\w/.-])"
)
_ADDS_ACCOUNT = re.compile(r"\b(useradd|adduser|groupadd|addgroup)\b")

Instruction = DockerfileInstruction
Origin = int | ImageReference | None
"""A stage starts from or copies from one of these: an earlier stage's index, an image, or None for `scratch`."""

MAX_BYTES = 1024 * 1024
MAX_INSTRUCTIONS = 1000
_PLATFORM = {"PLATFORM": "linux/amd64", "OS": "linux", "ARCH": "amd64", "VARIANT": ""}
# Docker defines these before the first line: BUILDPLATFORM, TARGETARCH and so on.
_PLATFORM_ARGUMENTS = {prefix + name: value for prefix in ("BUILD", "TARGET") for name, value in _PLATFORM.items()}
_LEADING_COMMENTS = re.compile(r"(?:[^\S\n]*#.*\n?){1,4}")


@dataclass(frozen=True)
class Stage:
    """Holds a FROM line and the instructions that follow it."""

    name: str
    """This is the name after AS in lower case, or empty."""
    base: Origin
    header: Instruction
    """This is the FROM line itself."""
    instructions: list[Instruction] = field(default_factory=list)


@dataclass(frozen=True)
class Dockerfile:
    """Holds a parsed Dockerfile, with the build arguments that it was given."""

    escape: str
    """This is the escape character, which is a backslash unless a directive at the top chooses a backtick."""
    arguments: Mapping[str, str]
    """These are the build arguments, as `docker build --build-arg` gives them."""
    global_arguments: dict[str, str]
    """These are the values of the ARGs before the first FROM."""
    stages: list[Stage] = field(default_factory=list)

    def assumes_default_user(self) -> bool:
        """Say whether a command uses the account `user`, as `chown user` does, while none adds an account."""
        instructions = [instruction for stage in self.stages for instruction in stage.instructions]
        runs = [instruction for instruction in instructions if instruction.name == "RUN"]
        lines = [" ".join(run.args) for run in runs]
        lines += [document.content for run in runs for document in run.heredocs]
        script = "\n".join(lines)
        return bool(_NAMES_DEFAULT_USER.search(script)) and not _ADDS_ACCOUNT.search(script)

    def origin(self, text: str, stage_index: int) -> Origin:
        """Resolve the word after `FROM` or `--from=`, as the stage with this index sees it."""
        name = Expander(self.escape, self.global_arguments).word(text)
        for index in reversed(range(stage_index)):
            if name and name.lower() == self.stages[index].name:
                return index
        if re.fullmatch(r"[0-9]{1,9}", name):
            if int(name) >= stage_index:
                raise InvalidError(f"there is no stage {name} before this one")
            return int(name)
        return None if name == "scratch" else ImageReference.parse(name)

    def needed_stages(self) -> list[int]:
        """List the indexes of the stages to build, in order. As in Docker, a stage that nothing uses is skipped."""
        needed = {len(self.stages) - 1}
        for index in reversed(range(len(self.stages))):
            if index in needed:
                needed.update(origin for origin in self._origins(index) if isinstance(origin, int))
        return sorted(needed)

    def _origins(self, index: int) -> Iterator[Origin]:
        """Yield everything that a stage starts from, copies from or mounts, also through its base's ONBUILD lines."""
        stage = self.stages[index]
        yield stage.base
        inherited = self.stages[stage.base].instructions if isinstance(stage.base, int) else []
        triggers = [trigger_of(instruction) for instruction in inherited if instruction.name == "ONBUILD"]
        for instruction in triggers + stage.instructions:
            with located(instruction):
                for flag in instruction.flags:
                    name, _, value = flag.partition("=")
                    source = mount_options(value).get("from") if name == "--mount" else value
                    if source and name in ("--mount", "--from"):
                        yield self.origin(source, index)


def parse(text: str, arguments: Mapping[str, str]) -> Dockerfile:
    """Parse a Dockerfile. A mistake raises an InvalidError that names its line."""
    instructions, escape = _parse_instructions(text)
    dockerfile = Dockerfile(escape, arguments, dict(_PLATFORM_ARGUMENTS))
    for instruction in instructions:
        with located(instruction):
            if instruction.name == "FROM":
                dockerfile.stages.append(_begin_stage(dockerfile, instruction))
            elif dockerfile.stages:
                dockerfile.stages[-1].instructions.append(instruction)
            elif instruction.name == "ARG":
                _declare_global(dockerfile, instruction.args)
            else:
                raise InvalidError(f"{instruction.name} comes before FROM")
    if not dockerfile.stages:
        raise InvalidError("it has no FROM")
    return dockerfile


def parse_trigger(text: str, line: int) -> Instruction:
    """Parse the instruction that an ONBUILD holds."""
    instructions, _ = _parse_instructions(text)
    if len(instructions) != 1 or instructions[0].name in ("FROM", "ONBUILD", "MAINTAINER"):
        raise InvalidError("ONBUILD needs one instruction, which is not FROM, ONBUILD or MAINTAINER")
    return replace(instructions[0], start_line=line)


def trigger_of(onbuild: Instruction) -> Instruction:
    """Return the instruction that an ONBUILD line of this file holds."""
    return parse_trigger(onbuild.original.strip()[len("ONBUILD") :], onbuild.start_line)


def mount_options(text: str) -> dict[str, str]:
    """Split the value of `--mount=`. An option without a value is true."""
    try:
        fields = next(csv.reader([text]), [])
    except csv.Error as error:
        raise InvalidError(f"--mount cannot be read: {error}") from None
    options = {}
    for option in fields:
        name, has_value, value = option.partition("=")
        options[name.lower()] = value if has_value else "true"
    return options


@contextmanager
def located(instruction: Instruction) -> Iterator[None]:
    """Add the instruction's line number to any InvalidError that the block raises."""
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"line {instruction.start_line}: {error}") from None


def _parse_instructions(text: str) -> tuple[list[Instruction], str]:
    """Return the instructions in the text, and its escape character."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise InvalidError(f"a Dockerfile may have {MAX_BYTES} bytes")
    if "\0" in text:
        raise InvalidError("it holds a NUL character")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    # The parser's search for directives takes quadratic time on a long run of spaces.
    if comments := _LEADING_COMMENTS.match(text):
        text = re.sub(r"[^\S\n]+", " ", comments[0]) + text[comments.end() :]
    try:
        tree = parse_dockerfile_ast(text)
    except DockerfileSyntaxError as error:
        _, _, reason = str(error).partition(": ")
        raise InvalidError(f"line {error.line}: {reason[:300]}") from None
    except RecursionError:
        raise InvalidError("it has brackets that are nested too deeply") from None
    if len(tree.instructions) > MAX_INSTRUCTIONS:
        raise InvalidError(f"a Dockerfile may have {MAX_INSTRUCTIONS} instructions")
    return tree.instructions, tree.escape_token


def _begin_stage(dockerfile: Dockerfile, header: Instruction) -> Stage:
    """Check a FROM line, and return its stage, which has no instructions yet."""
    match header.args:
        case [base]:
            name = ""
        case [base, keyword, name] if keyword.upper() == "AS":
            pass
        case _:
            raise InvalidError("FROM takes an image, and then perhaps AS and a name")
    for flag in header.flags:
        option, _, value = flag.partition("=")
        platform = Expander(dockerfile.escape, dockerfile.global_arguments).word(value).lower()
        if option != "--platform":
            raise InvalidError(f"FROM has no option {option[:50]}")
        if not re.fullmatch(r"(linux)?/?((amd64|x86[_-]64)(/v\d)?)?", platform):
            raise InvalidError(f"sandboxes are linux/amd64, and this stage is for {platform[:50]}")
    return Stage(name.lower(), dockerfile.origin(base, len(dockerfile.stages)), header)


def _declare_global(dockerfile: Dockerfile, words: Sequence[str]) -> None:
    """Apply an ARG that comes before the first FROM. A build argument overrides the default."""
    for word in words:
        name, has_default, default = word.partition("=")
        if name in dockerfile.arguments:
            dockerfile.global_arguments[name] = dockerfile.arguments[name]
        elif has_default:
            dockerfile.global_arguments[name] = Expander(dockerfile.escape, dockerfile.global_arguments).word(default)
        check_total_size(dockerfile.global_arguments)
