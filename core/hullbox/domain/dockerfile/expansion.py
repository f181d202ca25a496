"""Removes quotes and expands variables in a Dockerfile's words, within limits on size and time."""

import re
from collections.abc import Iterator, Mapping

from e2b_dockerfile_utils import ShellLex

from hullbox.domain.errors import InvalidError

UNKNOWN = "\0"
"""A word expands to this if it depends on the variables of an image that is not available."""

MAX_CHARACTERS = 1024 * 1024
MAX_VARIABLES = 10_000
MAX_PATTERNS = 32
MAX_PATTERN_CHARACTERS = 512
MAX_PATTERN_STARS = 2
# These match the start of `${A#...`, `${A%...` or `${A/...`, the pattern up to its brace, and a variable in it.
_NAME = r"(?:\w+|[@*#?$!-])"
_PATTERN_START = re.compile(rf"\$\{{({_NAME})[#%/]")
_PATTERN_BODY = re.compile(r"""(?:[^${}'"\\]|\\.|"[^"$\\]*"|'[^'$]*'|\$\w++|\$\{\w+\})*+(?=\})""")
_REFERENCE = re.compile(r"\$\{?(\w+)")


class Expander:
    """Expands words with one set of variables. All the words together may read MAX_CHARACTERS of their values.

    If the set is not complete, a word that needs a variable from outside it expands to UNKNOWN.
    """

    def __init__(self, escape: str, variables: Mapping[str, str], *, is_complete: bool = True) -> None:
        self._escape = escape
        self._variables = variables
        self._is_complete = is_complete
        self._characters_left = MAX_CHARACTERS

    def word(self, text: str) -> str:
        """Expand an instruction's argument."""
        return self._expand(text, self._escape, keep_quotes=False)

    def document(self, text: str) -> str:
        """Expand the text of a here-document, in which quotes are ordinary characters."""
        return self._expand(text, "\\", keep_quotes=True)

    def _expand(self, text: str, escape: str, *, keep_quotes: bool) -> str:
        self._check_patterns(text)
        variables = _BoundedVariables(self._variables, self._is_complete, self._characters_left)
        try:
            lexer = ShellLex(escape, skip_process_quotes=keep_quotes, env=variables, skip_unset_env=False)
            expanded = lexer.process_word(text)
        except _UnknownVariableError:
            return UNKNOWN
        except _TooLongError:
            raise InvalidError(f"its variables expand to more than {MAX_CHARACTERS} characters") from None
        except (ValueError, re.error) as error:
            _, _, reason = str(error).rpartition(": ")
            raise InvalidError(f"{text[:100]!r} cannot be expanded: {reason[:200]}") from None
        self._characters_left = variables.characters_left
        return expanded

    def _check_patterns(self, text: str) -> None:
        """Limit `${A#pattern}` and the like, because the server evaluates them as regular expressions."""
        for count, start in enumerate(_PATTERN_START.finditer(text), 1):
            pattern = _PATTERN_BODY.match(text, start.end(), start.end() + MAX_PATTERN_CHARACTERS)
            if not pattern or count > MAX_PATTERNS or self._is_too_costly(start[1], pattern[0]):
                raise InvalidError(
                    f"the pattern in {start[0][:100]}...}} is not closed, or is over a limit: {MAX_PATTERN_STARS} "
                    f"stars, {MAX_PATTERN_CHARACTERS} characters in it or its variable, no nested pattern, and "
                    f"{MAX_PATTERNS} patterns in a word"
                )

    def _is_too_costly(self, variable_name: str, pattern: str) -> bool:
        """Say whether matching the pattern against the variable is over a limit, counting the variables in it."""
        parts = [pattern]
        parts += [self._variables.get(name, "") for name in _REFERENCE.findall(pattern)]
        return (
            sum(len(part) for part in parts) > MAX_PATTERN_CHARACTERS
            or len(self._variables.get(variable_name, "")) > MAX_PATTERN_CHARACTERS
            or sum(part.count("*") for part in parts) > MAX_PATTERN_STARS
        )


def check_total_size(variables: Mapping[str, str]) -> None:
    """Refuse a set of variables with which Linux could start no command."""
    characters = sum(map(len, variables.keys())) + sum(map(len, variables.values()))
    if len(variables) > MAX_VARIABLES or characters > MAX_CHARACTERS:
        raise InvalidError(f"there may be {MAX_VARIABLES} variables of {MAX_CHARACTERS} characters in all")


class _UnknownVariableError(Exception):
    """The lexer has asked for a variable whose value is not known."""


class _TooLongError(Exception):
    """The lexer has read more characters from variables than it may."""


class _BoundedVariables(Mapping[str, str]):
    """Gives the lexer its variables, and stops it at an unknown one or when it has read too much."""

    def __init__(self, variables: Mapping[str, str], is_complete: bool, characters_left: int) -> None:
        self._variables = variables
        self._is_complete = is_complete
        self.characters_left = characters_left

    def __getitem__(self, name: str) -> str:
        value = self._variables[name] if self._is_complete else self._variables.get(name, UNKNOWN)
        if value == UNKNOWN:
            raise _UnknownVariableError
        self.characters_left -= len(value)
        if self.characters_left < 0:
            raise _TooLongError
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
