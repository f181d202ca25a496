"""Lets the tests of the worker be asynchronous."""

import pytest

from tests.harness.asynchronous import run_async_test


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_async_test(pyfuncitem)
