"""The clients, the features, and the files that hold their cases."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_CATALOG = tomllib.loads((ROOT / "features.toml").read_text())
FEATURES: dict[str, str] = _CATALOG["features"]
NOT_COVERED: dict[str, list[str]] = _CATALOG["not-covered"]


@dataclass(frozen=True)
class Client:
    name: str
    folders: tuple[str, ...]
    uses_node: bool = False

    def cases(self) -> dict[str, list[Path]]:
        """The files of each feature that this client has cases for, in the table's order."""
        found: dict[str, list[Path]] = {feature: [] for feature in FEATURES}
        for folder in self.folders:
            for path in sorted((ROOT / folder).glob("*.test.mjs" if self.uses_node else "test_*.py")):
                if (feature := feature_of(path.name)) not in found:
                    raise SuiteError(f"{path} is named after no feature in features.toml.")
                found[feature].append(path)
        return {feature: paths for feature, paths in found.items() if paths}


class SuiteError(Exception):
    """The suite cannot run, as opposed to a case that fails."""


def feature_of(file_name: str) -> str:
    return file_name.partition(".")[0].removeprefix("test_").replace("_", "-")


CLIENTS = {
    client.name: client
    for client in (
        Client("python-pinned", ("python/sdk", "python/wire")),
        Client("python-latest", ("python/latest", "python/sdk")),
        Client("js", ("js",), uses_node=True),
        Client("cli", ("cli",), uses_node=True),
    )
}
