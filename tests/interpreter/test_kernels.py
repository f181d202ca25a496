"""What the conformance suite cannot ask of every server."""

import pytest
from e2b import SandboxException

from tests.interpreter.cells import Sandbox, create, printed

pytestmark = pytest.mark.timeout(2400)
DRAWS = "import random, numpy; print(random.random(), numpy.random.rand())"


def test_the_first_create_starts_the_build_and_says_so(building_interpreter):
    _, reply = building_interpreter
    assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
    assert "code-interpreter-v1 is being built" in reply.json()["message"]


def test_the_kernel_is_warm_and_copies_keep_their_variables_but_not_their_randomness(interpreter_server):
    server, one, two = interpreter_server, create(), create()
    assert printed(one, "import sys; kept = 7; print('matplotlib.pyplot' in sys.modules)")[0] == "True"
    assert not set(printed(one, DRAWS)) & set(printed(two, DRAWS))
    server.native(one.sandbox_id, "suspend")
    server.native(one.sandbox_id, "wake")
    (forked,) = server.request("POST", f"/sandboxes/{one.sandbox_id}/fork", json={"timeout": 600}).json()
    fork = Sandbox.connect(forked["sandbox"]["sandboxID"])
    for each in (one, fork):
        assert printed(each, "import os; print(kept, os.environ['E2B_SANDBOX_ID'])") == ["7", each.sandbox_id]
    assert not set(printed(one, DRAWS)) & set(printed(fork, DRAWS))
    assert printed(two, "from scipy import special; print(special.comb(4, 2))") == ["6.0"]
    with pytest.raises(
        SandboxException, match=r"'r' is not installed\. This sandbox has python, javascript, typescript, bash"
    ):
        two.run_code("1", language="R")
    twice = "import pandas; pandas.DataFrame([[1, 2]], columns=['a', 'a'])"
    assert two.run_code(twice).results[0].data == {"a": [1], "a.1": [2]}
    mixed = "from matplotlib import pyplot; pyplot.plot([1, 2, 3]); pyplot.scatter([1], [1]); pyplot.show()"
    assert [len(each.points) for each in two.run_code(mixed).results[0].chart.elements] == [1, 3]
    assert two.run_code("import os; os._exit(1)").error.name == "KernelError"
    assert printed(two, "print(1)") == ["1"]


@pytest.mark.manual
@pytest.mark.parametrize(
    ("language", "endless", "ending"),
    [
        ("js", "var kept = 7; console.log('begun'); for (;;);", "process.exit(3)"),
        ("bash", "kept=7; echo begun; while :; do sleep 1; done", "exit 3"),
    ],
)
def test_a_wrapped_language_is_interrupted_and_outlives_its_process(interpreter_server, language, endless, ending):
    def hang_up(message):
        raise InterruptedError

    sandbox, showing = create(), "console.log(kept)" if language == "js" else "echo $kept"
    with pytest.raises(InterruptedError):
        sandbox.run_code(endless, language=language, on_stdout=hang_up)
    assert printed(sandbox, showing, language=language) == ["7"]
    if language == "bash":
        printed(sandbox, "(until [ -e go ]; do sleep .1; done; seq 50000; touch done) &", language=language)
        sandbox.commands.run("touch go; until [ -e done ]; do sleep .1; done")
    assert "ended with status 3" in sandbox.run_code(ending, language=language).error.value
    importing = "import os, { EOL as end } from 'node:os'\nconsole.log(os.platform(), end.length)"
    assert printed(sandbox, importing if language == "js" else "echo linux 1", language=language) == ["linux", "1"]
