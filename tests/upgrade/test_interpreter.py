"""The first release's code interpreter keeps working after an upgrade, also with this checkout's tools drive."""

import pytest
from e2b import Template

from hullbox.domain.sandboxes.machine import INTERPRETER_DISK
from tests.harness.server import HULLBOX, Server
from tests.interpreter.cells import Sandbox, create, executed
from tests.upgrade import first_release

pytestmark = pytest.mark.timeout(3600)
DRAW_A_TABLE = "import pandas; frame = pandas.DataFrame({'a': [1, 2]}); frame.plot(); frame"


def assert_runs_cells(sandbox):
    table, figure = executed(sandbox, DRAW_A_TABLE).results
    assert table.data == {"a": [1, 2]}
    assert figure.chart.type == "line"


@pytest.mark.manual
def test_an_old_interpreter_sandbox_and_an_old_template_built_on_one_run_cells(new_data_dir):
    server = Server(new_data_dir())
    try:
        with first_release.without_later_settings():
            server.program = first_release.install(INTERPRETER_DISK)
            with server.start(preload_templates=INTERPRETER_DISK).as_default():
                own = Template().from_template(INTERPRETER_DISK).run_cmd("touch own")
                Template.build(own, "own", memory_mb=2048)
                old = create()
                executed(old, "kept = 7")
                old.pause()
        server.stop()
        server.program = HULLBOX

        with server.start().as_default():
            woken = Sandbox.connect(old.sandbox_id, timeout=2400)
            assert executed(woken, "kept").text == "7"
            server.native(woken.sandbox_id, "suspend", memory=False)
            server.native(woken.sandbox_id, "wake")
            assert_runs_cells(woken)
            woken.kill()

            from_template = create(template="own")
            assert from_template.files.exists("own")
            assert_runs_cells(from_template)
            server.kill_sandboxes()
    finally:
        server.stop()
