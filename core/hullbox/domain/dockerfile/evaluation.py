"""Follows a stage's instructions, and works out what each asks of the build's VM."""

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
from hullbox.domain.templates.image import ImageConfig

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEFAULT_SHELL = ("/bin/sh", "-c")
# These only describe an image, and mean nothing to a sandbox.
_IGNORED_INSTRUCTIONS = {"LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL", "HEALTHCHECK"}
# Docker passes these build arguments to every RUN, without an ARG.
_PROXY_ARGUMENTS = {"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}
_MAX_COMMAND_BYTES = 128 * 1024 - 1


@dataclass
class StageState:
    """Holds the settings that a stage's instructions have made so far. A stage that starts from it takes a copy."""

    image: ImageConfig | None
    """This is the configuration of the image underneath, or None if the image is not available."""
    env: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    """These are the values of the ARGs that have been declared."""
    user: str = ""
    workdir: str = ""
    shell: tuple[str, ...] = ()
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] | str = field(default_factory=list)
    """This is the CMD, which is a string if it has the shell form."""
    triggers: list[Instruction] = field(default_factory=list)
    """These are the instructions of the ONBUILD lines, which run in a stage that starts from this one."""

    @property
    def image_env(self) -> dict[str, str]:
        """Return the variables that the finished image has. ARGs are not among them."""
        inherited = self.image.env if self.image else {}
        return inherited | self.env

    @property
    def start_command(self) -> str:
        """Return the ENTRYPOINT and CMD that the Dockerfile itself has set, as one shell command."""
        if not self.command:
            return shlex.join(self.entrypoint)
        if not isinstance(self.command, str):
            return shlex.join(self.entrypoint + self.command)
        if not self.entrypoint:
            return self.command
        shell = self.shell or _DEFAULT_SHELL
        return shlex.join([*self.entrypoint, *shell, self.command])


class StageEvaluator:
    """Evaluates one stage. Pass each of `instructions` to `evaluate`, in order, and then read `state`."""

    def __init__(self, dockerfile: Dockerfile, index: int, base: StageState | ImageConfig | None) -> None:
        """`base` is the state of an earlier stage, an image's configuration, or None for an unavailable image."""
        self._dockerfile = dockerfile
        self._index = index
        self._has_own_command = False
        stage = dockerfile.stages[index]
        if isinstance(base, StageState):
            self.state = copy.deepcopy(base)
            triggers = self.state.triggers
            self.state.triggers = []
        else:
            self.state = StageState(base)
            trigger_texts = base.triggers if base else ()
            with located(stage.header):
                triggers = [parse_trigger(text, stage.header.start_line) for text in trigger_texts]
        self.instructions = triggers + stage.instructions

    def evaluate(self, instruction: Instruction) -> list[Operation]:
        """Apply an instruction to the state, and return what it does to the disk."""
        with located(instruction):
            if instruction.name in _IGNORED_INSTRUCTIONS:
                return []
            if instruction.name == "ONBUILD":
                self.state.triggers.append(trigger_of(instruction))
                return []
            may_be_empty = instruction.json and instruction.name in ("CMD", "ENTRYPOINT")
            if not instruction.args and not may_be_empty:
                raise InvalidError(f"{instruction.name} needs an argument")
            if instruction.name == "RUN":
                return [self._run_operation(instruction)]
            if instruction.name in ("COPY", "ADD"):
                return arguments.copy_operations(instruction, self._scope())
            arguments.parse_flags(instruction, allowed=())
            self._change_settings(instruction)
            if instruction.name == "WORKDIR":
                return [MakeDirectory(self.state.workdir, self._user)]
            return []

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

    def _scope(self) -> arguments.InstructionScope:
        expander = Expander(self._dockerfile.escape, self._variables, is_complete=self.state.image is not None)
        workdir = self.state.workdir or self._image.workdir or "/"
        resolve_origin = partial(self._dockerfile.origin, stage_index=self._index)
        return arguments.InstructionScope(expander, workdir, resolve_origin)

    def _change_settings(self, instruction: Instruction) -> None:
        state = self.state
        words = instruction.args
        scope = self._scope()
        expand = scope.expander.word
        match instruction.name:
            case "ENV":
                # The parser gives three words for each variable: its name, its value and the separator.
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
                    self._declare_argument(word)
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

    def _declare_argument(self, word: str) -> None:
        """Apply one word of an ARG. A build argument comes first, then the default, and then a global ARG."""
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

    def _run_operation(self, instruction: Instruction) -> RunCommand:
        flags = arguments.parse_flags(instruction, allowed=("mount", "network", "security"))
        scope = self._scope()
        network = flags.get("network", ["default"])[-1]
        if network not in ("default", "host", "none"):
            raise InvalidError("--network is default, host or none")

        text = _shell_text(instruction)
        script = ""
        if instruction.json:
            argv = tuple(instruction.args)
        elif instruction.heredocs and text.startswith("#!"):
            argv = self._shell
            script = text
        else:
            argv = (*self._shell, text)
        if any(len(word.encode(errors="replace")) > _MAX_COMMAND_BYTES for word in argv):
            raise InvalidError("the command is over Linux's limit of 128 KiB. Copy it in as a script.")

        build_arguments = self._dockerfile.arguments
        proxies = {name: value for name, value in build_arguments.items() if name.lower() in _PROXY_ARGUMENTS}
        mounts = [arguments.parse_mount(value, scope) for value in flags.get("mount", ())]
        return RunCommand(
            argv=argv,
            env=proxies | self._variables,
            user=self._user,
            workdir=scope.workdir,
            script=script,
            mounts=tuple(mount for mount in mounts if mount),
            has_network=network != "none",
        )


def _shell_text(instruction: Instruction) -> str:
    """Return what the shell runs. A lone here-document is the script, and any other is left to the shell."""
    line = instruction.args[0]
    documents = instruction.heredocs
    if len(documents) == 1 and parse_heredoc(line):
        return chomp_heredoc_content(documents[0].content) if documents[0].chomp else documents[0].content
    return line + "".join(f"\n{document.content}{document.name}" for document in documents)
