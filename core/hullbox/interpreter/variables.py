"""Generates code that sets environment variables in the kernels of R and Java, which ignore a request's metadata.

Java cannot change its own environment. As on E2B, it gets system properties.
"""

from collections.abc import Iterable, Mapping

LANGUAGES = ("r", "java")


def code_to_set(language: str, sandbox_env: Mapping[str, str], cell_env: Mapping[str, str]) -> str:
    """Return code that sets both kinds of variable, and remembers the values that the cell's replace."""
    if language == "r":
        names = ", ".join(map(_r_literal, cell_env))
        remember = f"options(hullbox.before = Sys.getenv(c({names}), NA, names = TRUE))" if cell_env else ""
        return "\n".join([*_r_assignments(sandbox_env), remember, *_r_assignments(cell_env)])
    declare = "var hullbox$before = new java.util.HashMap<String, String>();"
    set_for_sandbox = "".join(_java_assignments(sandbox_env))
    remember = "".join(
        f"hullbox$before.put({name}, System.getProperty({name}));" for name in map(_java_literal, cell_env)
    )
    set_for_cell = "".join(_java_assignments(cell_env))
    return f"{declare} {{ {set_for_sandbox} {remember} {set_for_cell} }}"


def code_to_restore(language: str) -> str:
    """Return code that restores the values that the last cell's variables replaced."""
    if language == "r":
        return """local({
            before <- getOption("hullbox.before")
            Sys.unsetenv(names(before))
            if (!all(is.na(before))) do.call(Sys.setenv, as.list(before[!is.na(before)]))
            invisible()
        })"""
    return """hullbox$before.forEach((name, value) -> {
        if (value == null) System.clearProperty(name); else System.setProperty(name, value);
    });"""


def _r_assignments(variables: Mapping[str, str]) -> Iterable[str]:
    return (f"base::Sys.setenv({_r_literal(name)} = {_r_literal(value)})" for name, value in variables.items())


def _java_assignments(variables: Mapping[str, str]) -> Iterable[str]:
    return (f"System.setProperty({_java_literal(name)}, {_java_literal(value)});" for name, value in variables.items())


def _r_literal(text: str) -> str:
    return _string_literal(text, special_characters='"\\')


def _java_literal(text: str) -> str:
    # The kernel takes a percent sign for the start of a magic command.
    return _string_literal(text, special_characters='"\\%')


def _string_literal(text: str, special_characters: str) -> str:
    """Put text in double quotes, with octal escapes for the special characters and for control characters."""
    escaped = "".join(
        f"\\{ord(character):03o}" if character in special_characters or character < " " else character
        for character in text
    )
    return f'"{escaped}"'
