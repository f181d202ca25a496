"""Lets tests and fixtures be asynchronous, on the event loop of a fixture named `runner`."""

import inspect
from contextlib import contextmanager


def run_async_test(item):
    """Serve as `pytest_pyfunc_call` for a coroutine function that has `runner` among its fixtures."""
    if not inspect.iscoroutinefunction(item.obj) or "runner" not in item.funcargs:
        return None
    arguments = {name: item.funcargs[name] for name in inspect.signature(item.obj).parameters}
    item.funcargs["runner"].run(item.obj(**arguments))
    return True


@contextmanager
def entered(runner, context):
    """Enter an asynchronous context manager from code that is not asynchronous."""
    value = runner.run(context.__aenter__())
    try:
        yield value
    finally:
        runner.run(context.__aexit__(None, None, None))
