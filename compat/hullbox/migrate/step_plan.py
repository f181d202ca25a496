"""Turns a Dockerfile into the steps that an SDK's template would have, for `hullbox templates build`. Free of I/O.

What steps cannot express is an error that names its line. `hullbox.domain.dockerfile` gives a file Docker's meaning.
"""

import io
import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dockerfile_parse import DockerfileParser

from hullbox.domain.errors import InvalidError
from hullbox.domain.recipe import expand

_WITHOUT_EFFECT = {"COMMENT", "LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL", "HEALTHCHECK", "ONBUILD"}
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
_FLAG = re.compile(r"--([a-z-]+)(?:=(\S*))?\s+")
_HEREDOC = re.compile(r"(?:^|\s)\d*<<-?[\"']?[A-Za-z_]")
_ARCHIVE = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2?|txz)")
_MAX_CHARACTERS = 128 * 1024


@dataclass
class Plan:
    image: str = ""
    # Docker's defaults.
    steps: list[dict[str, Any]] = field(
        default_factory=lambda: [{"type": "user", "name": "root"}, {"type": "workdir", "path": "/"}]
    )
    """A `copy` has no `upload` yet."""
    start_command: str = ""


def parse(text: str, arguments: Mapping[str, str]) -> Plan:
    reader = _Reader(arguments)
    for line in DockerfileParser(fileobj=io.BytesIO(text.encode())).structure:
        try:
            reader.take(line["instruction"], line["value"].strip())
        except InvalidError as error:
            raise InvalidError(f"line {line['startline'] + 1}: {error}") from None
    return reader.finish()


class _Reader:
    def __init__(self, arguments: Mapping[str, str]) -> None:
        self._plan = Plan()
        self._arguments = arguments
        self._before_from: dict[str, str] = {}
        self._known: dict[str, str] = {}
        self._from_env: set[str] = set()
        self._start: dict[str, str | list[str]] = {}

    def take(self, instruction: str, value: str) -> None:
        flags: list[tuple[str, str]] = []
        while instruction in ("FROM", "RUN", "COPY", "ADD") and (flag := _FLAG.match(value)):
            flags, value = [*flags, (flag[1], flag[2] or "")], value[flag.end() :]
        if instruction in _WITHOUT_EFFECT or (instruction == "SHELL" and re.search(r"\b(ba)?sh\"", value)):
            return
        if not value:
            raise InvalidError(f"{instruction} needs an argument")
        if instruction in ("RUN", "COPY", "ADD") and _HEREDOC.search(re.sub(_QUOTED, "q", value)):
            raise InvalidError("steps cannot express here-documents")
        if not self._plan.image and instruction not in ("FROM", "ARG"):
            raise InvalidError(f"{instruction} comes before FROM")
        match instruction:
            case "FROM" if self._plan.image:
                raise InvalidError("steps cannot express several stages")
            case "FROM":
                self._plan.image = expand(_words(value)[0], self._before_from, _MAX_CHARACTERS)
            case "ARG":
                self._argument(value)
            case "ENV":
                self._set(variables := _assignments(value))
                self._from_env.update(variables)
            case "RUN":
                if refused := [f"--{n}={v}" for n, v in flags if n == "mount" and "type=cache" not in v]:
                    raise InvalidError(f"steps cannot express RUN {refused[0]}")
                self._plan.steps.append({"type": "run", "command": _script(_list(value) or value)})
            case "COPY" | "ADD":
                self._copy(instruction, dict(flags), _list(value) or _words(value))
            case "USER":
                self._plan.steps.append({"type": "user", "name": _unquoted(value)})
            case "WORKDIR":
                self._plan.steps.append({"type": "workdir", "path": _unquoted(value)})
            case "CMD" | "ENTRYPOINT":
                self._start[instruction] = value if (words := _list(value)) is None else words
            case _:
                raise InvalidError(f"{instruction[:50]} is not supported")

    def finish(self) -> Plan:
        plan = self._plan
        if not plan.image:
            raise InvalidError("it has no FROM")
        # E2B's defaults, where the file has set none.
        for default in ({"type": "user", "name": "user"}, {"type": "workdir", "path": "/home/user"}):
            if sum(step["type"] == default["type"] for step in plan.steps) == 1:
                plan.steps.append(default)
        entry, command = self._start.get("ENTRYPOINT", []), self._start.get("CMD", [])
        if isinstance(entry, list) and entry:
            entry = [*entry, *(["/bin/sh", "-c", command] if isinstance(command, str) else command)]
        plan.start_command = _script(entry or command)
        return plan

    def _argument(self, value: str) -> None:
        for name, has_default, default in (word.partition("=") for word in _words(value)):
            given = self._arguments[name].replace("$", "\\$") if name in self._arguments else None
            if (
                chosen := given if given is not None else default if has_default else self._before_from.get(name)
            ) is None:
                continue
            if self._plan.image and name not in self._from_env:
                self._set({name: chosen})
            elif not self._plan.image:
                self._before_from[name] = expand(chosen, self._before_from, _MAX_CHARACTERS)

    def _set(self, variables: dict[str, str]) -> None:
        self._plan.steps.append({"type": "env", "variables": variables})
        self._known |= {name: expand(value, self._known, _MAX_CHARACTERS) for name, value in variables.items()}

    def _copy(self, instruction: str, flags: dict[str, str], words: list[str]) -> None:
        if refused := flags.keys() - {"chown", "chmod", "link"}:
            raise InvalidError(f"steps cannot express {instruction} --{refused.pop()}")
        if len(words) < 2 or not re.fullmatch(r"[0-7]{0,4}", mode := flags.get("chmod", "")):
            raise InvalidError(f"{instruction} needs a source and a target, and its --chmod an octal number")
        for source in (expand(word, self._known, _MAX_CHARACTERS) for word in words[:-1]):
            if instruction == "ADD" and ("://" in source or _ARCHIVE.fullmatch(source)):
                raise InvalidError("steps cannot express an ADD that downloads or unpacks")
            target = words[-1].rstrip("/") + "/" if len(words) > 2 else words[-1]
            how = {"owner": _unquoted(flags.get("chown", "root")), "mode": int(mode, 8) if mode else None}
            self._plan.steps.append({"type": "copy", "source": source, "target": target, **how})


def _list(value: str) -> list[str] | None:
    """The exec form."""
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(value), list) and all(isinstance(word, str) for word in words):
            return words
    return None


def _script(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def _words(value: str) -> list[str]:
    return [_unquoted(word) for word in re.findall(rf"(?:{_QUOTED}|\S)+", value)]


def _unquoted(word: str) -> str:
    """A dollar that is to stay one keeps a backslash, since the server expands variables."""

    def bare(match: re.Match[str]) -> str:
        if (text := match[0]).startswith("'"):
            return text[1:-1].replace("$", "\\$")
        return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if text.startswith('"') else text if text == "\\$" else text[1]

    return re.sub(_QUOTED, bare, word)


def _assignments(value: str) -> dict[str, str]:
    if "=" not in value.split()[0]:
        name, *rest = value.split(None, 1)
        return {name: _unquoted("".join(rest))}
    if loose := [word for word in _words(value) if "=" not in word]:
        raise InvalidError(f"ENV needs NAME=VALUE, and has {loose[0]!r}. Put a value with spaces in quotes.")
    return dict(word.partition("=")[::2] for word in _words(value))
