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

_COPY_FLAGS = {
    "COPY": {"from", "chown", "chmod", "link", "parents", "exclude"},
    "ADD": {"chown", "chmod", "link", "exclude", "checksum", "keep-git-dir", "unpack"},
}
_MOUNT_ALIASES = {"dst": "target", "destination": "target", "src": "source", "readonly": "ro", "readwrite": "rw"}
_MOUNT_OPTIONS = {"type", "from", "source", "target", "ro", "rw", "id", "sharing", "mode", "uid", "gid", "size"}
_SYMBOLIC_MODE = r"[ugoa]*(?:[-+=][rwxXst]*)+"
_MODE = re.compile(rf"0*[0-7]{{0,4}}|{_SYMBOLIC_MODE}(?:,{_SYMBOLIC_MODE})*|{UNKNOWN}")
_GIT_URL = re.compile(r"(?:git@|git://|ssh://).*|https?://[^#]*\.git(?:#.*)?")
MAX_SOURCES = 1000


@dataclass(frozen=True)
class Scope:
    """What an instruction's arguments are resolved against."""

    expander: Expander
    workdir: str
    origin: Callable[[str], Origin]

    def absolute(self, path: str) -> str:
        """Make a path absolute, starting from the working directory."""
        return posixpath.normpath("/" + posixpath.join(self.workdir, path).lstrip("/"))


def flags_of(instruction: Instruction, allowed: Collection[str]) -> dict[str, list[str]]:
    """Group an instruction's options by name. One without a value is true."""
    flags: dict[str, list[str]] = {}
    for flag in instruction.flags:
        name, equals, value = flag.removeprefix("--").partition("=")
        if name not in allowed:
            raise InvalidError(f"{instruction.name} has no option --{name[:50]}")
        flags.setdefault(name, []).append(value if equals else "true")
    return flags


def copies(instruction: Instruction, scope: Scope) -> list[ops.Operation]:
    """Turn a COPY or an ADD into one operation for each kind of source that it names."""
    flags, expand = flags_of(instruction, _COPY_FLAGS[instruction.name]), scope.expander.word
    given = {name: expand(values[-1]) for name, values in flags.items() if name != "from"}
    if not 2 <= len(instruction.args) <= MAX_SOURCES + 1:
        raise InvalidError(f"{instruction.name} needs from 1 to {MAX_SOURCES} sources, and a target")
    if not _MODE.fullmatch(given.get("chmod", "")):
        raise InvalidError(f"--chmod={given['chmod'][:50]} is not a mode such as 755 or u+x")
    target = expand(instruction.args[-1])
    is_directory = len(instruction.args) > 2 or posixpath.basename(target) in ("", ".", "..")
    options = ops.CopyOptions(
        scope.absolute(target) + ("/" if is_directory else ""),
        owner=given.get("chown", ""),
        mode=given.get("chmod", ""),
        keep_parents=_is_true(given, "parents"),
        excludes=tuple(map(expand, flags.get("exclude", ()))),
    )
    documents = {document.name: document for document in instruction.heredocs}
    patterns: list[str] = []
    found: list[ops.Operation] = []
    for word in instruction.args[:-1]:
        if documents and (marker := parse_heredoc(word)) and marker.name in documents:
            document = documents[marker.name]
            content = chomp_heredoc_content(document.content) if document.chomp else document.content
            content = scope.expander.document(content) if document.expand else content
            found.append(ops.CopyFiles(ops.InlineFile(posixpath.basename(document.name), content), options))
        elif remote := _remote_source(source := expand(word), given):
            if instruction.name == "COPY":
                raise InvalidError("COPY cannot download. Use ADD.")
            found.append(ops.CopyFiles(remote, replace(options, unpack_archives=_is_true(given, "unpack"))))
        else:
            patterns.append(source)
    if patterns:
        unpack = instruction.name == "ADD" and _is_true({"unpack": "true"} | given, "unpack")
        files = _files(tuple(patterns), flags.get("from", [""])[-1], scope)
        found.insert(0, ops.CopyFiles(files, replace(options, unpack_archives=unpack)))
    return found


def mount(text: str, scope: Scope) -> ops.Mount | None:
    """Read one `--mount`. A secret or an SSH agent gives None, since a build is given neither."""
    written = {_MOUNT_ALIASES.get(name, name): value for name, value in mount_options(text).items()}
    options = {name: scope.expander.word(value) for name, value in written.items() if name != "from"}
    kind = options.get("type", "bind").lower()
    if kind in ("secret", "ssh"):
        if _is_true(options, "required"):
            raise InvalidError(f"a build has no {kind} to mount. Give the team a credential for that host instead.")
        return None
    if unknown := sorted(written.keys() - _MOUNT_OPTIONS):
        raise InvalidError(f"--mount has no option {unknown[0][:50]}")
    if not options.get("target") or (target := scope.absolute(options["target"])) == "/":
        raise InvalidError("--mount needs a target other than /")
    read_only = _is_true(options, "ro") if "ro" in options else "rw" in options and not _is_true(options, "rw")
    if kind == "bind" or (kind == "cache" and written.get("from")):
        files = _files((options.get("source", "."),), written.get("from", ""), scope)
        is_default = kind == "bind" and not options.keys() & {"ro", "rw"}
        return ops.Mount("bind", target, files, read_only or is_default)
    if kind == "cache":
        owner = {name: _number(options, name, 10, 0) for name in ("uid", "gid")}
        mode = _number(options, "mode", 8, 0o755)
        return ops.Mount("cache", target, None, read_only, options.get("id", target), owner["uid"], owner["gid"], mode)
    if kind == "tmpfs":
        return ops.Mount("tmpfs", target, size=options.get("size", "").lower().rstrip("ib"))
    raise InvalidError(f"--mount has no type {kind[:50]}")


def _files(patterns: tuple[str, ...], origin: str, scope: Scope) -> ops.ContextFiles | ops.StageFiles:
    return ops.StageFiles(patterns, scope.origin(origin)) if origin else ops.ContextFiles(patterns)


def _remote_source(source: str, given: dict[str, str]) -> ops.Download | ops.GitCheckout | None:
    checksum = given.get("checksum", "")
    if _GIT_URL.fullmatch(source):
        url, _, fragment = source.partition("#")
        revision, _, folder = fragment.partition(":")
        return ops.GitCheckout(url, revision, folder, _is_true(given, "keep-git-dir"), checksum)
    if not source.startswith(("http://", "https://")):
        return None
    if not re.fullmatch(rf"|sha(256|384|512):[0-9a-f]+|{UNKNOWN}", checksum):
        raise InvalidError("--checksum needs sha256: and then the hexadecimal digits")
    return ops.Download(source, checksum)


def _is_true(options: dict[str, str], name: str) -> bool:
    value = options.get(name, "false").lower()
    if value not in ("true", "false", "1", "0", UNKNOWN):
        raise InvalidError(f"{name} is true or false, and not {value[:50]!r}")
    return value in ("true", "1")


def _number(options: dict[str, str], name: str, base: int, default: int) -> int:
    text = options.get(name, UNKNOWN)
    if text == UNKNOWN:
        return default
    if not re.fullmatch(rf"[0-{base - 1}]{{1,10}}", text):
        raise InvalidError(f"--mount needs a number for {name}, and has {text[:50]!r}")
    return int(text, base)
