"""Removes quotes and expands variables in a Dockerfile's words, within limits on size and time."""

import re
from collections.abc import Iterator, Mapping

from e2b_dockerfile_utils import ShellLex

from hullbox.domain.errors import InvalidError

UNKNOWN = "\0"
"""The value of a word that depends on an image's variables, where the image is not at hand."""

MAX_CHARACTERS = 1024 * 1024
MAX_VARIABLES = 10_000
MAX_PATTERNS = 32
MAX_PATTERN_CHARACTERS = 512
MAX_PATTERN_STARS = 2
_NAME = r"(?:\w+|[@*#?$!-])"
_PATTERN_START = re.compile(rf"\$\{{({_NAME})[#%/]")
_PATTERN_BODY = re.compile(r"""(?:[^${}'"\\]|\\.|"[^"$\\]*"|'[^'$]*'|\$\w++|\$\{\w+\})*+(?=\})""")
_REFERENCE = re.compile(r"\$\{?(\w+)")


class Expander:
    """Expands words with one set of variables. If that is not complete, a word that needs another is UNKNOWN."""

    def __init__(self, escape: str, variables: Mapping[str, str], *, is_complete: bool = True) -> None:
        self._escape = escape
        self._variables = variables
        self._is_complete = is_complete
        self._room = MAX_CHARACTERS

    def word(self, text: str) -> str:
        """Expand an instruction's argument."""
        return self._expand(text, self._escape, keep_quotes=False)

    def document(self, text: str) -> str:
        """Expand the text of a here-document, in which quotes are ordinary characters."""
        return self._expand(text, "\\", keep_quotes=True)

    def _expand(self, text: str, escape: str, *, keep_quotes: bool) -> str:
        self._check_patterns(text)
        lookups = _Lookups(self._variables, self._is_complete, self._room)
        try:
            lexer = ShellLex(escape, skip_process_quotes=keep_quotes, env=lookups, skip_unset_env=False)
            expanded = lexer.process_word(text)
        except _UnknownVariableError:
            return UNKNOWN
        except _TooLongError:
            raise InvalidError(f"its variables expand to more than {MAX_CHARACTERS} characters") from None
        except (ValueError, re.error) as error:
            raise InvalidError(f"{text[:100]!r} cannot be expanded: {str(error).rpartition(': ')[2][:200]}") from None
        self._room = lookups.room
        return expanded

    def _check_patterns(self, text: str) -> None:
        """Bound `${A#pattern}` and its kin. They become regular expressions, and the server evaluates them."""
        for count, start in enumerate(_PATTERN_START.finditer(text), 1):
            body = _PATTERN_BODY.match(text, start.end(), start.end() + MAX_PATTERN_CHARACTERS)
            parts = [body[0], *(self._variables.get(name, "") for name in _REFERENCE.findall(body[0]))] if body else []
            if (
                not body
                or count > MAX_PATTERNS
                or max(sum(map(len, parts)), len(self._variables.get(start[1], ""))) > MAX_PATTERN_CHARACTERS
                or sum(part.count("*") for part in parts) > MAX_PATTERN_STARS
            ):
                raise InvalidError(
                    f"the pattern in {start[0][:100]}...}} is not closed, or is over a limit: {MAX_PATTERN_STARS} "
                    f"stars, {MAX_PATTERN_CHARACTERS} characters in it or its variable, no nested pattern, and "
                    f"{MAX_PATTERNS} patterns in a word"
                )


def check_total_size(variables: Mapping[str, str]) -> None:
    """Refuse a set of variables with which Linux could start no command."""
    if len(variables) > MAX_VARIABLES or sum(map(len, variables)) + sum(map(len, variables.values())) > MAX_CHARACTERS:
        raise InvalidError(f"there may be {MAX_VARIABLES} variables of {MAX_CHARACTERS} characters in all")


class _UnknownVariableError(Exception):
    pass


class _TooLongError(Exception):
    pass


class _Lookups(Mapping[str, str]):
    """The variables as the lexer sees them. It stops the lexer at an unknown one, or when it has read too much."""

    def __init__(self, variables: Mapping[str, str], is_complete: bool, room: int) -> None:
        self._variables = variables
        self._is_complete = is_complete
        self.room = room

    def __getitem__(self, name: str) -> str:
        value = self._variables[name] if self._is_complete else self._variables.get(name, UNKNOWN)
        if value == UNKNOWN:
            raise _UnknownVariableError
        self.room -= len(value)
        if self.room < 0:
            raise _TooLongError
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
