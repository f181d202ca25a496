"""Writes changes as a unified diff in git's format, which `git apply` and `patch` both accept."""

import difflib
import re
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hullbox.guest.changes.ext4 import Filesystem, Inode
from hullbox.guest.changes.inodes import FilesystemPair
from hullbox.guest.changes.walk import Change

MAX_TEXT_BYTES = 2 * 1024 * 1024
_CONTEXT_LINES = 3
_UNUSUAL_BYTE = re.compile(rb'[^!-~]|["\\]')
_ESCAPES = {b" ": b" ", b"\t": b"\\t", b"\n": b"\\n", b'"': b'\\"', b"\\": b"\\\\"}
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class _Version(NamedTuple):
    """Holds one state of a file as git sees it. `text` is None if the content cannot be shown."""

    mode: bytes
    text: bytes | None


def write(pair: FilesystemPair, changes: Sequence[Change]) -> Iterator[bytes]:
    """Yield the patch. Removals come first, because a new file may take the place of a directory."""
    rest = []
    for path, old, new in changes:
        if old and (new is None or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode)):
            yield _file_patch(pair, Change(path, old, None))
            old = None
        if new:
            rest.append(Change(path, old, new))
    for change in rest:
        yield _file_patch(pair, change)


def _file_patch(pair: FilesystemPair, change: Change) -> bytes:
    path, old_inode, new_inode = change
    inode = new_inode or old_inode
    if inode is None or (inode.is_directory and not (old_inode and new_inode)):
        return b""
    old = _version(pair.old, old_inode)
    new = _version(pair.new, new_inode)
    old_text = old.text if old else b""
    new_text = new.text if new else b""
    if old_text is None or new_text is None or old == new:
        verb = b"Changed" if old and new else b"Added" if new else b"Removed"
        return b"# %b, but not shown: %b\n" % (verb, _quoted(path))

    old_name = _quoted(b"a" + path)
    new_name = _quoted(b"b" + path)
    lines = [b"diff --git %b %b\n" % (old_name, new_name)]
    if old and new and old.mode != new.mode:
        lines.append(b"old mode %b\nnew mode %b\n" % (old.mode, new.mode))
    elif new and not old:
        lines.append(b"new file mode %b\n" % new.mode)
    elif old and not new:
        lines.append(b"deleted file mode %b\n" % old.mode)
        if not old_text:  # `patch` removes an empty file only if it sees the hash that git gives to one.
            lines.append(b"index e69de29..0000000\n")
    elif new and stat.S_ISLNK(inode.mode):  # `patch` needs the mode to know a link, and only this line can give it.
        lines.append(b"index 1111111..2222222 %b\n" % new.mode)
    if old_text != new_text:
        lines.append(b"--- %b\n+++ %b\n" % (old_name if old else b"/dev/null", new_name if new else b"/dev/null"))
        lines += _hunks(_LINE.findall(old_text), _LINE.findall(new_text))
    return b"".join(lines)


def _version(filesystem: Filesystem, inode: Inode | None) -> _Version | None:
    if inode is None:
        return None
    if stat.S_ISLNK(inode.mode):
        mode = b"120000"
    elif stat.S_ISREG(inode.mode):
        mode = b"100755" if inode.mode & stat.S_IXUSR else b"100644"
    else:
        return _Version(b"", None)
    if inode.size > MAX_TEXT_BYTES:
        return _Version(mode, None)
    pieces = []
    for piece in filesystem.content(inode):
        if b"\0" in piece:
            return _Version(mode, None)
        pieces.append(piece)
    text = b"".join(pieces)
    try:
        text.decode()
    except UnicodeDecodeError:
        return _Version(mode, None)
    return _Version(mode, text)


class _Matcher(difflib.SequenceMatcher[bytes]):
    """Matches lines as difflib does, but spends no time on those before the first difference and after the last."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        self._before = _common_length(old, new)
        self._after = _common_length(old[self._before :][::-1], new[self._before :][::-1])
        self._old_end = len(old) - self._after
        self._new_end = len(new) - self._after
        super().__init__(None, old[self._before : self._old_end], new[self._before : self._new_end])

    def get_matching_blocks(self) -> list[difflib.Match]:
        before = self._before
        between = [difflib.Match(before + a, before + b, size) for a, b, size in super().get_matching_blocks()[:-1]]
        return [difflib.Match(0, 0, before), *between, difflib.Match(self._old_end, self._new_end, self._after)]


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT_LINES):
        yield b"@@ -%b +%b @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                yield from _marked(b" ", old[old_start:old_end])
            else:
                yield from _marked(b"-", old[old_start:old_end])
                yield from _marked(b"+", new[new_start:new_end])


def _common_length(old: list[bytes], new: list[bytes]) -> int:
    """Count the lines at the start that are the same."""
    differing = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _range(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line if line.endswith(b"\n") else mark + line + b"\n\\ No newline at end of file\n"


def _quoted(path: bytes) -> bytes:
    """Quote a path as git does, unless it is one plain word. The result is printable ASCII."""
    if not _UNUSUAL_BYTE.search(path):
        return path
    return b'"%b"' % _UNUSUAL_BYTE.sub(lambda match: _ESCAPES.get(match[0], b"\\%03o" % match[0][0]), path)
