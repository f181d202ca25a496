"""Reads the options and arguments of COPY, ADD and `RUN --mount`."""

import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from e2b_dockerfile_utils import chomp_heredoc_content, parse_heredoc

from hullbox.domain.dockerfile import operations as ops
from hullbox.domain.dockerfile.expansion import UNKNOWN, Expander
from hullbox.domain.dockerfile.parsing import Instruction, Origin, mount_options
from hullbox.domain.errors import InvalidError

MAX_SOURCES = 1000
_COPY_FLAGS = {
    "COPY": {"from", "chown", "chmod", "link", "parents", "exclude"},
    "ADD": {"chown", "chmod", "link", "exclude", "checksum", "keep-git-dir", "unpack"},
}
_MOUNT_ALIASES = {"dst": "target", "destination": "target", "src": "source", "readonly": "ro", "readwrite": "rw"}
_MOUNT_OPTIONS = {"type", "from", "source", "target", "ro", "rw", "id", "sharing", "mode", "uid", "gid", "size"}
_SYMBOLIC_MODE = r"[ugoa]*(?:[-+=][rwxXst]*)+"
_MODE = re.compile(rf"0*[0-7]{{0,4}}|{_SYMBOLIC_MODE}(?:,{_SYMBOLIC_MODE})*|{UNKNOWN}")
_GIT_URL = re.compile(r"(?:git@|git://|ssh://).*|https?://[^#]*\.git(?:#.*)?")


@dataclass(frozen=True)
class InstructionScope:
    """Resolves the variables, relative paths and stage names in one instruction's arguments."""

    expander: Expander
    workdir: str
    resolve_origin: Callable[[str], Origin]
    """This turns the value of a `from` option into a stage or an image."""

    def absolute(self, path: str) -> str:
        """Make a path absolute, starting from the working directory."""
        return posixpath.normpath("/" + posixpath.join(self.workdir, path).lstrip("/"))


def parse_flags(instruction: Instruction, allowed: Collection[str]) -> dict[str, list[str]]:
    """Group the values of an instruction's options by name. An option without a value is true."""
    flags: dict[str, list[str]] = {}
    for flag in instruction.flags:
        name, has_value, value = flag.removeprefix("--").partition("=")
        if name not in allowed:
            raise InvalidError(f"{instruction.name} has no option --{name[:50]}")
        flags.setdefault(name, []).append(value if has_value else "true")
    return flags


def copy_operations(instruction: Instruction, scope: InstructionScope) -> list[ops.Operation]:
    """Turn a COPY or an ADD into operations: one for all its paths, then one for each here-document and URL."""
    flags = parse_flags(instruction, _COPY_FLAGS[instruction.name])
    # Only global ARGs apply to `--from`, so `resolve_origin` expands that.
    options = {name: scope.expander.word(values[-1]) for name, values in flags.items() if name != "from"}
    copy_options = _copy_options(instruction, options, flags.get("exclude", []), scope)

    patterns: list[str] = []
    operations: list[ops.Operation] = []
    for word in instruction.args[:-1]:
        if inline_file := _inline_file(instruction, word, scope):
            operations.append(ops.CopyFiles(inline_file, copy_options))
            continue
        source = scope.expander.word(word)
        remote_source = _remote_source(source, options)
        if remote_source is None:
            patterns.append(source)
        elif instruction.name == "COPY":
            raise InvalidError("COPY cannot download. Use ADD.")
        else:
            unpack = _is_true(options, "unpack")
            operations.append(ops.CopyFiles(remote_source, replace(copy_options, unpack_archives=unpack)))

    if patterns:
        # ADD unpacks a local archive by default, and a downloaded one only on request.
        unpack = instruction.name == "ADD" and _is_true(options, "unpack", default="true")
        files = _select_files(tuple(patterns), flags.get("from", [""])[-1], scope)
        operations.insert(0, ops.CopyFiles(files, replace(copy_options, unpack_archives=unpack)))
    return operations


def parse_mount(text: str, scope: InstructionScope) -> ops.Mount | None:
    """Read the value of one `--mount`. A secret or an SSH agent gives None, since a build is given neither."""
    raw_options = {_MOUNT_ALIASES.get(name, name): value for name, value in mount_options(text).items()}
    options = {name: scope.expander.word(value) for name, value in raw_options.items() if name != "from"}
    kind = options.get("type", "bind").lower()
    if kind in ("secret", "ssh"):
        if _is_true(options, "required"):
            raise InvalidError(f"a build has no {kind} to mount. Give the team a credential for that host instead.")
        return None
    if unknown := sorted(raw_options.keys() - _MOUNT_OPTIONS):
        raise InvalidError(f"--mount has no option {unknown[0][:50]}")
    target = scope.absolute(options.get("target") or "/")
    if target == "/":
        raise InvalidError("--mount needs a target other than /")

    if "ro" in options:
        read_only = _is_true(options, "ro")
    elif "rw" in options:
        read_only = not _is_true(options, "rw")
    else:
        read_only = kind == "bind"

    origin = raw_options.get("from", "")
    if kind == "bind" or (kind == "cache" and origin):
        files = _select_files((options.get("source", "."),), origin, scope)
        return ops.Mount("bind", target, source=files, read_only=read_only)
    if kind == "cache":
        return ops.Mount(
            "cache",
            target,
            read_only=read_only,
            cache_id=options.get("id", target),
            uid=_number(options, "uid", base=10, default=0),
            gid=_number(options, "gid", base=10, default=0),
            mode=_number(options, "mode", base=8, default=0o755),
        )
    if kind == "tmpfs":
        return ops.Mount("tmpfs", target, size=options.get("size", "").lower().rstrip("ib"))
    raise InvalidError(f"--mount has no type {kind[:50]}")


def _copy_options(
    instruction: Instruction, options: dict[str, str], excludes: list[str], scope: InstructionScope
) -> ops.CopyOptions:
    """Check and return what applies to every source of a COPY or an ADD."""
    source_count = len(instruction.args) - 1
    if not 1 <= source_count <= MAX_SOURCES:
        raise InvalidError(f"{instruction.name} needs from 1 to {MAX_SOURCES} sources, and a target")
    mode = options.get("chmod", "")
    if not _MODE.fullmatch(mode):
        raise InvalidError(f"--chmod={mode[:50]} is not a mode such as 755 or u+x")
    target = scope.expander.word(instruction.args[-1])
    is_directory = source_count > 1 or posixpath.basename(target) in ("", ".", "..")
    return ops.CopyOptions(
        target=scope.absolute(target) + ("/" if is_directory else ""),
        owner=options.get("chown", ""),
        mode=mode,
        keep_parents=_is_true(options, "parents"),
        excludes=tuple(scope.expander.word(pattern) for pattern in excludes),
    )


def _inline_file(instruction: Instruction, word: str, scope: InstructionScope) -> ops.InlineFile | None:
    """Return the here-document that a source such as `<<EOF` refers to, or None for any other source."""
    marker = parse_heredoc(word) if instruction.heredocs else None
    if not marker:
        return None
    # If several here-documents have one name, the last counts.
    for document in reversed(instruction.heredocs):
        if document.name == marker.name:
            content = chomp_heredoc_content(document.content) if document.chomp else document.content
            if document.expand:
                content = scope.expander.document(content)
            return ops.InlineFile(posixpath.basename(document.name), content)
    return None


def _select_files(patterns: tuple[str, ...], origin: str, scope: InstructionScope) -> ops.ContextFiles | ops.StageFiles:
    if origin:
        return ops.StageFiles(patterns, scope.resolve_origin(origin))
    return ops.ContextFiles(patterns)


def _remote_source(source: str, options: dict[str, str]) -> ops.Download | ops.GitCheckout | None:
    """Return what to fetch if the source is a URL, or None if it is a path."""
    checksum = options.get("checksum", "")
    if _GIT_URL.fullmatch(source):
        url, _, fragment = source.partition("#")
        revision, _, directory = fragment.partition(":")
        return ops.GitCheckout(url, revision, directory, _is_true(options, "keep-git-dir"), checksum)
    if not source.startswith(("http://", "https://")):
        return None
    if checksum and not re.fullmatch(rf"sha(256|384|512):[0-9a-f]+|{UNKNOWN}", checksum):
        raise InvalidError("--checksum needs sha256: and then the hexadecimal digits")
    return ops.Download(source, checksum)


def _is_true(options: dict[str, str], name: str, default: str = "false") -> bool:
    value = options.get(name, default).lower()
    if value not in ("true", "false", "1", "0", UNKNOWN):
        raise InvalidError(f"{name} is true or false, and not {value[:50]!r}")
    return value in ("true", "1")


def _number(options: dict[str, str], name: str, *, base: int, default: int) -> int:
    text = options.get(name, UNKNOWN)
    if text == UNKNOWN:
        return default
    if not re.fullmatch(rf"[0-{base - 1}]{{1,10}}", text):
        raise InvalidError(f"--mount needs a number for {name}, and has {text[:50]!r}")
    return int(text, base)
