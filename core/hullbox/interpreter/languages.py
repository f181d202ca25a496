"""Decides which Jupyter kernel runs a language."""

import sys
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

BUILT_IN = {
    "python": "python_kernel",
    "javascript": "child_kernel",
    "typescript": "child_kernel",
    "bash": "child_kernel",
}
"""These languages have kernels in this package, each in the module that is named."""
_ALIASES = {"js": "javascript", "node": "javascript", "ts": "typescript", "sh": "bash", "python3": "python"}


def canonical(text: str) -> str:
    """Return the usual name of a language, such as `javascript` for `JS`."""
    name = text.strip().lower()
    return _ALIASES.get(name, name)


def installed() -> list[str]:
    """Return every language that has a kernel."""
    return list(dict.fromkeys([*BUILT_IN, *_kernels_on_disk()]))


def kernel_for(language: str) -> KernelSpec | None:
    """Return how to start the kernel of a language, or None if it has none."""
    if language not in BUILT_IN:
        return _kernels_on_disk().get(language)
    program = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
        f"from hullbox.interpreter.{BUILT_IN[language]} import main; main({language!r})"
    )
    return KernelSpec(argv=[sys.executable, "-P", "-c", program, "-f", "{connection_file}"], language=language)


def _kernels_on_disk() -> dict[str, KernelSpec]:
    manager = KernelSpecManager()
    return {canonical(spec.language): spec for spec in map(manager.get_kernel_spec, manager.find_kernel_specs())}
