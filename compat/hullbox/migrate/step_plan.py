"""Turns a Dockerfile into the steps that an SDK's template would have, for `hullbox templates build`. It does no I/O.

What steps cannot express is an error that names its line. `hullbox.domain.dockerfile` gives a file Docker's meaning.
"""

import io
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dockerfile_parse import DockerfileParser

from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.recipe import expand

_WITHOUT_EFFECT = {"COMMENT", "LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL", "HEALTHCHECK", "ONBUILD"}
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
"""This matches an escaped character, or a string in single or double quotes."""
_FLAG = re.compile(r"--([a-z-]+)(?:=(\S*))?\s+")
_HEREDOC = re.compile(r"(?:^|\s)\d*<<-?[\"']?[A-Za-z_]")
_ARCHIVE_NAME = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2?|txz)")
_MAX_CHARACTERS = 128 * 1024
_DOCKER_DEFAULTS = ({"type": "user", "name": "root"}, {"type": "workdir", "path": "/"})
_E2B_DEFAULTS = ({"type": "user", "name": "user"}, {"type": "workdir", "path": "/home/user"})


@dataclass
class Plan:
    """Holds a build as the native API takes it, except that a `copy` step has no `upload` yet."""

    image: str = ""
    steps: list[dict[str, Any]] = field(default_factory=list)
    start_command: str = ""


def parse(text: str, arguments: Mapping[str, str]) -> Plan:
    """Return the plan for a Dockerfile. `arguments` are the values for its ARGs."""
    builder = _PlanBuilder(arguments)
    for line in DockerfileParser(fileobj=io.BytesIO(text.encode())).structure:
        try:
            builder.add(line["instruction"], line["value"].strip())
        except InvalidError as error:
            raise InvalidError(f"line {line['startline'] + 1}: {error}") from None
    return builder.finish()


class _PlanBuilder:
    """Builds a plan from a Dockerfile's instructions, which it is given in order."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._image = ""
        self._steps: list[dict[str, Any]] = []
        self._arguments_before_from: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._names_set_by_env: set[str] = set()
        self._start_instructions: dict[str, str | list[str]] = {}

    def add(self, instruction: str, text: str) -> None:
        flags, value = _split_flags(text) if instruction in ("FROM", "RUN", "COPY", "ADD") else ([], text)
        if instruction in _WITHOUT_EFFECT or (instruction == "SHELL" and re.search(r"\b(ba)?sh\"", value)):
            return
        if not value:
            raise InvalidError(f"{instruction} needs an argument")
        if instruction in ("RUN", "COPY", "ADD") and _HEREDOC.search(re.sub(_QUOTED, "q", value)):
            raise InvalidError("steps cannot express here-documents")
        if not self._image and instruction not in ("FROM", "ARG"):
            raise InvalidError(f"{instruction} comes before FROM")
        match instruction:
            case "FROM" if self._image:
                raise InvalidError("steps cannot express several stages")
            case "FROM":
                self._image = expand(_split_words(value)[0], self._arguments_before_from, _MAX_CHARACTERS)
            case "ARG":
                for declaration in _split_words(value):
                    self._declare_argument(declaration)
            case "ENV":
                variables = _parse_assignments(value)
                self._set_variables(variables)
                self._names_set_by_env.update(variables)
            case "RUN":
                self._add_run(flags, _parse_exec_form(value) or value)
            case "COPY" | "ADD":
                self._add_copy(instruction, dict(flags), _parse_exec_form(value) or _split_words(value))
            case "USER":
                self._steps.append({"type": "user", "name": _unquote(value)})
            case "WORKDIR":
                self._steps.append({"type": "workdir", "path": _unquote(value)})
            case "CMD" | "ENTRYPOINT":
                words = _parse_exec_form(value)
                self._start_instructions[instruction] = value if words is None else words
            case _:
                raise InvalidError(f"{instruction[:50]} is not supported")

    def finish(self) -> Plan:
        """Return the plan. It starts with Docker's user and directory, and ends with E2B's if the file sets none."""
        if not self._image:
            raise InvalidError("it has no FROM")
        step_types = {step["type"] for step in self._steps}
        first_steps = [dict(step) for step in _DOCKER_DEFAULTS]
        last_steps = [dict(step) for step in _E2B_DEFAULTS if step["type"] not in step_types]
        return Plan(self._image, [*first_steps, *self._steps, *last_steps], self._start_command())

    def _start_command(self) -> str:
        """Combine ENTRYPOINT and CMD as Docker does."""
        entrypoint = self._start_instructions.get("ENTRYPOINT", [])
        command = self._start_instructions.get("CMD", [])
        if isinstance(entrypoint, list) and entrypoint:
            command_words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
            return shlex.join(entrypoint + command_words)
        return _shell_script(entrypoint or command)

    def _declare_argument(self, declaration: str) -> None:
        name, has_default, default = declaration.partition("=")
        if name in self._arguments:
            value = self._arguments[name].replace("$", "\\$")
        elif has_default:
            value = default
        elif name in self._arguments_before_from:
            value = self._arguments_before_from[name]
        else:
            return
        if not self._image:
            self._arguments_before_from[name] = expand(value, self._arguments_before_from, _MAX_CHARACTERS)
        elif name not in self._names_set_by_env:
            self._set_variables({name: value})

    def _set_variables(self, variables: dict[str, str]) -> None:
        self._steps.append({"type": "env", "variables": variables})
        self._variables |= {name: expand(value, self._variables, _MAX_CHARACTERS) for name, value in variables.items()}

    def _add_run(self, flags: list[tuple[str, str]], command: str | list[str]) -> None:
        for name, value in flags:
            if name == "mount" and "type=cache" not in value:
                raise InvalidError(f"steps cannot express RUN --{name}={value}")
        self._steps.append({"type": "run", "command": _shell_script(command)})

    def _add_copy(self, instruction: str, flags: dict[str, str], words: list[str]) -> None:
        for name in flags:
            if name not in ("chown", "chmod", "link"):
                raise InvalidError(f"steps cannot express {instruction} --{name}")
        octal_mode = flags.get("chmod", "")
        if len(words) < 2 or not re.fullmatch(r"[0-7]{0,4}", octal_mode):
            raise InvalidError(f"{instruction} needs a source and a target, and its --chmod an octal number")
        *sources, target = words
        if len(sources) > 1:
            target = target.rstrip("/") + "/"
        owner = _unquote(flags.get("chown", "root"))
        mode = int(octal_mode, 8) if octal_mode else None
        for word in sources:
            source = expand(word, self._variables, _MAX_CHARACTERS)
            if instruction == "ADD" and ("://" in source or _ARCHIVE_NAME.fullmatch(source)):
                raise InvalidError("steps cannot express an ADD that downloads or unpacks")
            self._steps.append({"type": "copy", "source": source, "target": target, "owner": owner, "mode": mode})


def _split_flags(text: str) -> tuple[list[tuple[str, str]], str]:
    """Return the names and values of the flags with which an instruction starts, and the text after them."""
    flags = []
    while flag := _FLAG.match(text):
        flags.append((flag[1], flag[2] or ""))
        text = text[flag.end() :]
    return flags, text


def _parse_exec_form(value: str) -> list[str] | None:
    """Return the words of a value that is a JSON list of strings, and None for any other."""
    try:
        words = json.loads(value)
    except (ValueError, RecursionError):
        return None
    if isinstance(words, list) and all(isinstance(word, str) for word in words):
        return words
    return None


def _shell_script(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def _split_words(value: str) -> list[str]:
    return [_unquote(word) for word in re.findall(rf"(?:{_QUOTED}|\S)+", value)]


def _unquote(word: str) -> str:
    """Remove quotes and escapes. A literal dollar sign keeps a backslash, since the server expands variables."""

    def unquote_match(match: re.Match[str]) -> str:
        text = match[0]
        if text.startswith("'"):
            return text[1:-1].replace("$", "\\$")
        if text.startswith('"'):
            return re.sub(r'\\(["\\])', r"\1", text[1:-1])
        return text if text == "\\$" else text[1]

    return re.sub(_QUOTED, unquote_match, word)


def _parse_assignments(value: str) -> dict[str, str]:
    """Parse the value of an ENV, which is either NAME=VALUE pairs or one name followed by its value."""
    first_word, *rest = value.split(None, 1)
    if "=" not in first_word:
        return {first_word: _unquote("".join(rest))}
    variables = {}
    for word in _split_words(value):
        name, separator, content = word.partition("=")
        if not separator:
            raise InvalidError(f"ENV needs NAME=VALUE, and has {word!r}. Put a value with spaces in quotes.")
        variables[name] = content
    return variables
