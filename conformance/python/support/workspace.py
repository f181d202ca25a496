"""A sandbox that cases share, and each case's own corner of it."""

from collections.abc import Callable

from support.target import SERVER_ENV, START_SERVER, unique


class Workspace:
    """Sets up with commands alone, so that a server without the file routes fails only their rows."""

    def __init__(self, sandbox, shell: Callable[..., str]) -> None:
        self.sandbox = sandbox
        self.sh = shell
        self._serving = False

    def new_folder(self) -> str:
        folder = f"/tmp/{unique()}"
        self.sh(f"mkdir -m 755 {folder}")
        return folder

    def serve(self) -> None:
        if not self._serving:
            self.sh(START_SERVER, envs=SERVER_ENV)
            self._serving = True


class Gate:
    """Holds a guest process at `wait` until the case opens it."""

    def __init__(self, workspace: Workspace) -> None:
        self._sh = workspace.sh
        self._path = f"/tmp/{unique()}"
        self.wait = f"read -r <{self._path}"
        self._sh(f"mkfifo {self._path}")

    def open(self) -> None:
        self._sh(f"echo >{self._path}")
