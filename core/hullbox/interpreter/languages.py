"""Which kernel runs a language."""

import sys
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

OWN = {"python": "python_kernel", "javascript": "child_kernel", "typescript": "child_kernel", "bash": "child_kernel"}
_ALIASES = {"js": "javascript", "node": "javascript", "ts": "typescript", "sh": "bash", "python3": "python"}


def canonical(text: str) -> str:
    return _ALIASES.get(name := text.strip().lower(), name)


def installed() -> list[str]:
    return list(dict.fromkeys([*OWN, *_others()]))


def kernel_for(language: str) -> KernelSpec | None:
    if language not in OWN:
        return _others().get(language)
    start = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
        f"from hullbox.interpreter.{OWN[language]} import main; main({language!r})"
    )
    return KernelSpec(argv=[sys.executable, "-P", "-c", start, "-f", "{connection_file}"], language=language)


def _others() -> dict[str, KernelSpec]:
    manager = KernelSpecManager()
    return {canonical(spec.language): spec for spec in map(manager.get_kernel_spec, manager.find_kernel_specs())}
