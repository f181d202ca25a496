"""Code that sets variables in the kernels that are not ours, and so do not read them from the request.

Java cannot change its own environment. As on E2B, it gets system properties.
"""

from collections.abc import Iterable, Mapping

LANGUAGES = ("r", "java")


def setting(language: str, lasting: Mapping[str, str], of_cell: Mapping[str, str]) -> str:
    """Code that sets both kinds, and remembers what those of the cell replace."""
    if language == "r":
        names = ", ".join(map(_r_text, of_cell))
        remember = f"options(hullbox.before = Sys.getenv(c({names}), NA, names = TRUE))" if of_cell else ""
        return "\n".join([*_r_assignments(lasting), remember, *_r_assignments(of_cell)])
    remember = "".join(f"hullbox$before.put({name}, System.getProperty({name}));" for name in map(_java_text, of_cell))
    declare = "var hullbox$before = new java.util.HashMap<String, String>();"
    return f"{declare} {{ {''.join(_java_assignments(lasting))} {remember} {''.join(_java_assignments(of_cell))} }}"


def restoring(language: str) -> str:
    """Code that takes back the variables of the last cell."""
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
    return (f"base::Sys.setenv({_r_text(name)} = {_r_text(value)})" for name, value in variables.items())


def _java_assignments(variables: Mapping[str, str]) -> Iterable[str]:
    return (f"System.setProperty({_java_text(name)}, {_java_text(value)});" for name, value in variables.items())


def _r_text(text: str) -> str:
    return '"' + "".join(f"\\{ord(c):03o}" if c in '"\\' or c < " " else c for c in text) + '"'


def _java_text(text: str) -> str:
    # The kernel takes a percent sign for the start of a magic command.
    return '"' + "".join(f"\\{ord(c):03o}" if c in '"\\%' or c < " " else c for c in text) + '"'
