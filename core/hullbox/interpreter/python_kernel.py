"""Extends IPython's kernel with the sandbox's variables, fresh random seeds, and DataFrames and charts as data."""

import io
import os
import random
import sys
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp

from hullbox.interpreter import formats, libraries


class _Kernel(IPythonKernel):  # type: ignore[misc]
    _sandbox = ""
    _sandbox_env: Any = None

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        formats.add_to(self.shell.display_formatter)

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        metadata = parent["metadata"]["hullbox"]
        if self._sandbox != metadata["sandbox"]:
            # This VM is a copy, of the template or of another sandbox. Python reseeds after os.fork too.
            self._sandbox = metadata["sandbox"]
            random.seed()
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed()
        if self._sandbox_env != metadata["sandbox_env"]:
            self._sandbox_env = metadata["sandbox_env"]
            os.environ.update(self._sandbox_env)
        replaced_values = {name: os.environ.get(name) for name in metadata["env"]}
        os.environ.update(metadata["env"])
        try:
            await super().execute_request(stream, ident, parent)
        finally:
            for name, value in replaced_values.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def warm_up() -> None:
    """Do once, before the template's snapshot is taken, what the first cells would wait for."""
    import pandas
    from matplotlib import pyplot

    frame = pandas.DataFrame({"a": [1.0, 2.0]})
    frame._repr_html_()
    figure = frame.plot(title="a").figure
    figure.savefig(io.BytesIO(), format="png")
    formats.formats_of(figure)
    pyplot.close(figure)


def main(language: str) -> None:
    options = [
        "--HistoryManager.enabled=False",
        "--InteractiveShell.colors=NoColor",
        "--PlainTextFormatter.max_seq_length=0",  # Long collections are printed in full.
    ]
    libraries.patch_on_import()
    IPKernelApp.launch_instance([*sys.argv[1:], *options], kernel_class=_Kernel)
