"""Follows a stage's instructions, and says what each asks of the build's VM."""

import copy
import shlex
from dataclasses import dataclass, field
from functools import partial

from e2b_dockerfile_utils import chomp_heredoc_content, parse_heredoc

from hullbox.domain.dockerfile import arguments
from hullbox.domain.dockerfile.expansion import UNKNOWN, Expander, check_total_size
from hullbox.domain.dockerfile.operations import MakeDirectory, Operation, RunCommand
from hullbox.domain.dockerfile.parsing import Dockerfile, Instruction, located, parse_trigger, trigger_of
from hullbox.domain.errors import InvalidError
from hullbox.domain.image import ImageConfig

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEFAULT_SHELL = ("/bin/sh", "-c")
_WITHOUT_EFFECT = {"LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL", "HEALTHCHECK"}
# Docker passes these build arguments to every RUN, without an ARG.
_PROXY_ARGUMENTS = {"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}
_MAX_COMMAND_BYTES = 128 * 1024 - 1


@dataclass
class StageState:
    """The settings that a stage's instructions have made so far. A stage that starts from another takes a copy."""

    image: ImageConfig | None
    """The configuration of the image underneath, or None where the image is not at hand."""
    env: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = ""
    shell: tuple[str, ...] = ()
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] | str = field(default_factory=list)
    """The CMD, which is text if it has the shell form."""
    triggers: list[Instruction] = field(default_factory=list)

    @property
    def image_env(self) -> dict[str, str]:
        """The variables that the finished image has. ARGs are not among them."""
        return (self.image.env if self.image else {}) | self.env

    @property
    def start_command(self) -> str:
        """The ENTRYPOINT and CMD that the Dockerfile itself has set, as one shell command."""
        if not self.command:
            return shlex.join(self.entrypoint)
        if isinstance(self.command, str) and not self.entrypoint:
            return self.command
        words = [*(self.shell or _DEFAULT_SHELL), self.command] if isinstance(self.command, str) else self.command
        return shlex.join([*self.entrypoint, *words])


class StageEvaluator:
    """Evaluates one stage. Pass each of `instructions` to `evaluate`, in order, and then read `state`."""

    def __init__(self, dockerfile: Dockerfile, index: int, base: StageState | ImageConfig | None) -> None:
        self._dockerfile = dockerfile
        self._index = index
        self._has_own_command = False
        stage = dockerfile.stages[index]
        if isinstance(base, StageState):
            self.state = copy.deepcopy(base)
            triggers, self.state.triggers = self.state.triggers, []
        else:
            self.state = StageState(base)
            with located(stage.header):
                triggers = [parse_trigger(text, stage.header.start_line) for text in (base.triggers if base else ())]
        self.instructions = [*triggers, *stage.instructions]

    def evaluate(self, instruction: Instruction) -> list[Operation]:
        """Apply an instruction to the state, and return what it does to the disk."""
        with located(instruction):
            if instruction.name in _WITHOUT_EFFECT:
                return []
            if instruction.name == "ONBUILD":
                self.state.triggers.append(trigger_of(instruction))
                return []
            if not instruction.args and not (instruction.json and instruction.name in ("CMD", "ENTRYPOINT")):
                raise InvalidError(f"{instruction.name} needs an argument")
            if instruction.name == "RUN":
                return [self._run(instruction)]
            if instruction.name in ("COPY", "ADD"):
                return arguments.copies(instruction, self._scope())
            arguments.flags_of(instruction, ())
            self._change_settings(instruction)
            return [MakeDirectory(self.state.workdir, self._user)] if instruction.name == "WORKDIR" else []

    @property
    def _image(self) -> ImageConfig:
        return self.state.image or ImageConfig(env={"PATH": UNKNOWN})

    @property
    def _user(self) -> str:
        return self.state.user or self._image.user or "0"

    @property
    def _shell(self) -> tuple[str, ...]:
        return self.state.shell or self._image.shell or _DEFAULT_SHELL

    @property
    def _variables(self) -> dict[str, str]:
        return {"PATH": _DEFAULT_PATH} | self._image.env | self.state.arguments | self.state.env

    def _scope(self) -> arguments.Scope:
        expander = Expander(self._dockerfile.escape, self._variables, is_complete=self.state.image is not None)
        workdir = self.state.workdir or self._image.workdir or "/"
        return arguments.Scope(expander, workdir, partial(self._dockerfile.origin, stage_index=self._index))

    def _change_settings(self, instruction: Instruction) -> None:
        state, words, scope = self.state, instruction.args, self._scope()
        expand = scope.expander.word
        match instruction.name:
            case "ENV":
                # All values see the variables as they were before this line.
                assigned = {expand(name): expand(value) for name, value in zip(words[::3], words[1::3], strict=True)}
                if "" in assigned:
                    raise InvalidError("ENV needs a name before each =")
                state.env |= assigned
                check_total_size(self._variables)
            case "ARG":
                if len(words) > arguments.MAX_SOURCES:
                    raise InvalidError(f"ARG takes {arguments.MAX_SOURCES} names at most")
                for word in words:
                    self._declare(word)
            case "USER":
                state.user = expand(words[0]) or "0"
            case "WORKDIR":
                state.workdir = scope.absolute(expand(words[0]))
            case "SHELL":
                if not instruction.json:
                    raise InvalidError('SHELL needs a JSON list, as in ["/bin/bash", "-c"]')
                state.shell = tuple(words)
            case "CMD":
                state.command = words if instruction.json else words[0]
                self._has_own_command = True
            case "ENTRYPOINT":
                state.entrypoint = words if instruction.json else [*self._shell, words[0]]
                if not self._has_own_command:
                    state.command = []

    def _declare(self, word: str) -> None:
        name, has_default, default = word.partition("=")
        if not name:
            raise InvalidError("ARG needs a name before each =")
        if name in self._dockerfile.arguments:
            self.state.arguments[name] = self._dockerfile.arguments[name]
        elif has_default:
            self.state.arguments[name] = self._scope().expander.word(default)
        elif name in self._dockerfile.global_arguments:
            self.state.arguments[name] = self._dockerfile.global_arguments[name]
        check_total_size(self._variables)

    def _run(self, instruction: Instruction) -> RunCommand:
        flags, scope = arguments.flags_of(instruction, ("mount", "network", "security")), self._scope()
        network = flags.get("network", ["default"])[-1]
        if network not in ("default", "host", "none"):
            raise InvalidError("--network is default, host or none")
        text, script = _shell_text(instruction), ""
        if instruction.json:
            argv = tuple(instruction.args)
        elif instruction.heredocs and text.startswith("#!"):
            argv, script = self._shell, text
        else:
            argv = (*self._shell, text)
        if any(len(word.encode(errors="replace")) > _MAX_COMMAND_BYTES for word in argv):
            raise InvalidError("the command is over Linux's limit of 128 KiB. Copy it in as a script.")
        given = self._dockerfile.arguments
        proxies = {name: value for name, value in given.items() if name.lower() in _PROXY_ARGUMENTS}
        mounts = tuple(filter(None, (arguments.mount(text, scope) for text in flags.get("mount", ()))))
        return RunCommand(argv, proxies | self._variables, self._user, scope.workdir, script, mounts, network != "none")


def _shell_text(instruction: Instruction) -> str:
    """Return what the shell runs. A lone here-document is the script, and any other is left to the shell."""
    line, documents = instruction.args[0], instruction.heredocs
    if len(documents) == 1 and parse_heredoc(line):
        return chomp_heredoc_content(documents[0].content) if documents[0].chomp else documents[0].content
    return line + "".join(f"\n{document.content}{document.name}" for document in documents)
