"""pip replaces whatever `base` or apt has installed, as it does in the official `python` images."""

import pytest

from tests.harness.building import mirror_debian
from tests.harness.mirrors import debian_packages, python_wheels, serve_wheels
from tests.harness.work import sh

VERSIONS = "python -c 'import {0}; print({0}.__version__)'"


@pytest.fixture(scope="module")
def wheels():
    return python_wheels(
        "pip==25.3", "packaging==23.2", "setuptools==75.1.0", "wheel==0.44.0", "pyyaml==6.0.3", "six==1.16.0"
    )


@pytest.fixture(scope="module")
def openai_wheels():
    return python_wheels("openai")


@pytest.fixture(scope="module")
def repository():
    return debian_packages("python3-yaml", "python3-six")


@pytest.fixture
def sandbox(server):
    return server.create(network={"allowOut": ["files.test"], "denyOut": ["0.0.0.0/0"]})


def test_user_upgrades_pip_and_downgrades_other_packages(wheels, sandbox, world):
    install = "pip install -q --no-compile -U pip packaging==23.2 setuptools==75.1.0 wheel==0.44.0"
    sh(sandbox, install, envs=serve_wheels(world, wheels))
    listed = (
        "python -c 'import importlib.metadata as m; print(*(f\"{d.name}=={d.version}\" for d in m.distributions()))'"
    )
    replaced = [
        line for line in sh(sandbox, listed).split() if line.startswith(("pip=", "packaging=", "setup", "wheel="))
    ]
    assert sorted(replaced) == ["packaging==23.2", "pip==25.3", "setuptools==75.1.0", "wheel==0.44.0"]
    assert sh(sandbox, VERSIONS.format("pip")) == "25.3"


@pytest.mark.manual
def test_user_installs_openai(openai_wheels, sandbox, world):
    sh(sandbox, "pip install -q --no-compile openai", envs=serve_wheels(world, openai_wheels))
    assert sh(sandbox, "python -c 'import openai; print(openai.OpenAI.__name__)'") == "OpenAI"


@pytest.mark.manual
def test_user_replaces_what_apt_installs_later(wheels, repository, sandbox, world):
    apt = f"echo '{mirror_debian(world, repository)}' >/etc/apt/sources.list; apt-get update"
    sh(sandbox, f"{apt}; apt-get install -y python3-yaml python3-six", user="root")
    sh(sandbox, "pip install -q --no-compile pyyaml==6.0.3 six==1.16.0", envs=serve_wheels(world, wheels))
    assert sh(sandbox, f"{VERSIONS.format('yaml')}; {VERSIONS.format('six')}").split() == ["6.0.3", "1.16.0"]
    assert sh(sandbox, "pip uninstall -qy six; python -c 'import six' 2>/dev/null || echo gone") == "gone"
