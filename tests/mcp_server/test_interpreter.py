"""On the code interpreter's template, `run_code` runs cells."""

import asyncio
import base64
from functools import partial

import pytest

from tests.harness.assistant import over_http, over_stdio

pytestmark = pytest.mark.timeout(2400)


@pytest.mark.parametrize("connect", [over_http, pytest.param(over_stdio, marks=pytest.mark.manual)])
def test_cells_keep_variables_return_charts_and_can_be_interrupted(interpreter_server, connect):
    async def work():
        async with connect(interpreter_server.url, interpreter_server.key) as assistant:
            box = await assistant.create(template="code-interpreter-v1", env={"WHO": "wörld"}, private_ports=True)
            run = partial(assistant.call, "run_code", sandbox=box, timeout_seconds=600)
            assert await run(code="import os, time; x = 6; print(os.environ['WHO']); x * 7") == "wörld\n42"
            failure = await run(code="x / 0")
            assert (failure.splitlines()[0], "\ufffd" in failure) == ("The code raised ZeroDivisionError.", False)
            interrupted = await run(code="time.sleep(9999)", timeout_seconds=1)
            assert interrupted.startswith("The code was interrupted after 1 s.")

            plot = "import matplotlib.pyplot as plt; plt.plot([1, x]); plt.show()"
            text, image = (await assistant.result("run_code", sandbox=box, code=plot, timeout_seconds=600)).content
            assert (text.text.endswith("[Image 1]"), image.mime_type) == (True, "image/png")
            assert base64.b64decode(image.data).endswith(b"IEND\xaeB`\x82")
            assert "is not installed" in await assistant.error("run_code", sandbox=box, code="1", language="cobol")

    asyncio.run(work())
