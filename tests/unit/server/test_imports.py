"""Each of a server's processes loads only the large libraries that it uses, since it keeps them in memory."""

import subprocess
import sys

import pytest

LARGE = {"asyncpg", "cryptography", "fastapi", "grpc", "pyroute2", "sqlalchemy", "starlette"}


@pytest.mark.parametrize(
    ("modules", "allowed"),
    [
        (["cli.local.serve", "server.standalone"], {"cryptography"}),
        (["server.child", "worker.daemon"], {"grpc"}),
        (["server.child", "gateway.daemon"], {"cryptography", "grpc"}),
        (["server.child", "server.front_end", "engine.local"], LARGE - {"asyncpg", "pyroute2"}),
    ],
    ids=["supervisor", "worker", "gateway", "front end"],
)
def test_a_process_imports_no_large_library_that_it_does_not_use(modules, allowed):
    script = f"import sys, {', '.join(f'hullbox.{name}' for name in modules)}; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert imported & LARGE <= allowed
