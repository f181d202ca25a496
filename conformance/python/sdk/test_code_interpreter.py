import base64
import json

import e2b
import e2b_code_interpreter
import pytest

from support.adapter import Sdk
from support.target import LIFETIME_SECONDS, WAIT_SECONDS, labelled


class Interpreter:
    def __init__(self, sdk):
        kind = e2b_code_interpreter.AsyncSandbox if sdk.is_async else e2b_code_interpreter.Sandbox
        self.call = sdk.call
        options = {"timeout": LIFETIME_SECONDS, "request_timeout": 4 * WAIT_SECONDS, "metadata": labelled()}
        self.sandbox = sdk.call(kind.create, envs={"FROM_CREATE": "sandbox"}, **options)

    def run(self, code, **options):
        return self.call(self.sandbox.run_code, code, **options)

    def text(self, code, **options):
        execution = self.run(code, **options)
        assert execution.error is None, execution.error
        return execution.text or "".join(execution.logs.stdout)


@pytest.fixture(scope="module", params=["sync", "async"])
def both(request):
    yield (interpreter := Interpreter(Sdk(is_async=request.param == "async")))
    interpreter.call(interpreter.sandbox.kill)


@pytest.fixture(scope="module")
def one():
    """For what takes long, and is the same for either flavour."""
    yield (interpreter := Interpreter(Sdk(is_async=False)))
    interpreter.sandbox.kill()


def test_cells_share_state_and_are_counted(both):
    first, second = both.run("x = 20"), both.run("x += 1; f'{x * 2}'")
    assert (first.results, second.text, second.execution_count) == ([], "42", first.execution_count + 1)
    assert both.text("import os; os.getcwd()") == "/home/user"


def test_output_streams_while_the_cell_runs(both):
    seen = []
    code = "import sys, time; print('a', flush=True); time.sleep(0.5); print('b', file=sys.stderr); print('é')"
    execution = both.run(code, on_stdout=lambda message: seen.append(message.line))
    assert (seen[0], "".join(seen), execution.logs.stderr) == ("a\n", "a\né\n", ["b\n"])


def test_an_error_has_its_traceback(both):
    error = both.run("def fail():\n    raise KeyError('which')\nfail()").error
    assert (error.name, error.value) == ("KeyError", "'which'")
    assert "raise KeyError" in error.traceback


def test_variables_of_the_sandbox_last_and_those_of_a_cell_do_not(both):
    code = "import os; os.getenv('FROM_CREATE') + os.getenv('OWN', '-')"
    assert [both.text(code, envs={"OWN": " cell"}), both.text(code)] == ["sandbox cell", "sandbox-"]


def test_rich_results(both):
    frame = both.run("import pandas; pandas.DataFrame({'a': [1, 2], 'b': ['x', None]})").results[0]
    assert (frame.data, "<table" in frame.html, frame.is_main_result) == ({"a": [1, 2], "b": ["x", None]}, True, True)
    shown, main = both.run("from IPython.display import HTML; display(HTML('<b>hi</b>')); {'k': [1]}").results
    assert (shown.html, shown.is_main_result, main.json) == ("<b>hi</b>", False, {"k": [1]})


def test_a_plot_is_a_png_and_a_chart(one):
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2], [3, 5], label='up'); plt.xlabel('Time (s)'); plt.show()"
    (result,) = one.run(code).results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    chart = result.chart
    assert (chart.type, chart.x_label, chart.x_unit, chart.x_scale) == ("line", "Time (s)", "s", "linear")
    assert [(line.label, line.points) for line in chart.elements] == [("up", [(1, 3), (2, 5)])]


def test_each_kind_of_chart(one):
    code = """
import matplotlib.pyplot as plt, numpy
figure, (a, b, c, d, e) = plt.subplots(1, 5); figure.suptitle('all')
a.bar(['x', 'y'], [1, 2], label='g'); b.pie([1, 3], labels=['p', 'q']); c.scatter([1], [2])
d.boxplot([[1, 2, 3, 4, 50]]); d.set_xticklabels(['box'])
e.plot(numpy.array(['2024-01-01', '2024-01-03'], 'datetime64[D]'), [1, 2]); plt.show()
"""
    chart = one.run(code).results[0].chart
    bars, pie, cloud, boxes, dated = chart.elements
    assert (chart.type, chart.title) == ("superchart", "all")
    assert [(bar.label, bar.group, bar.value) for bar in bars.elements] == [("x", "g", 1), ("y", "g", 2)]
    assert [(piece.label, piece.angle) for piece in pie.elements] == [("p", 90), ("q", 270)]
    assert (cloud.type, cloud.elements[0].points) == ("scatter", [(1, 2)])
    figures = {"min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4, "outliers": [50]}
    assert vars(boxes.elements[0]) == {"label": "box"} | figures
    assert (dated.x_scale, dated.elements[0].points[1][0][:10]) == ("datetime", "2024-01-03")


def test_a_context_is_apart_and_is_restarted_and_removed(one):
    sandbox = one.sandbox
    context = sandbox.create_code_context(cwd="/tmp")
    assert one.text("import os; only_here = os.getcwd(); only_here", context=context) == "/tmp"
    assert one.run("only_here").error.name == "NameError"
    listed = {each.id: each.language for each in sandbox.list_code_contexts()}
    assert (listed[context.id], {"python", "javascript"} <= set(listed.values())) == ("python", True)
    sandbox.restart_code_context(context)
    assert one.run("only_here", context=context).error.name == "NameError"
    sandbox.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        one.run("1", context=context)


def test_javascript(one):
    assert one.text("const n = await Promise.resolve(20); console.log('said')", language="js") == "said\n"
    code = "`${n + 1} ${process.env.FROM_CREATE} ${process.env.OWN}`"
    assert one.text(code, language="javascript", envs={"OWN": "cell"}) == "21 sandbox cell"
    assert one.text(code, language="javascript") == "21 sandbox undefined"
    error = one.run("null.field", language="js").error
    assert (error.name, "field" in error.value) == ("TypeError", True)


def test_typescript(one):
    assert one.run("const n: number = 1", language="ts").error is None
    code = "interface Box { size: number }\nconst box: Box = { size: await Promise.resolve(n + 1) }; box.size"
    assert one.text(code, language="typescript") == "2"


def test_a_time_in_a_frame_keeps_its_zone_and_its_fraction(one):
    moment = "2024-03-01T08:00:00.123456+09:00"
    (result,) = one.run(f"import pandas; pandas.DataFrame({{'at': [pandas.Timestamp('{moment}')]}})").results
    assert result.data == {"at": [moment]}


def test_an_image_that_pillow_saves_is_a_result(one):
    (result,) = one.run("import PIL.Image; PIL.Image.new('RGB', (4, 4)).save('a.png')").results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")


def test_a_long_list_is_printed_in_full(one):
    assert json.loads(one.text("list(range(3000))")) == list(range(3000))


def test_bash(one):
    assert (
        one.text("cd /tmp; kept=1; echo $FROM_CREATE $OWN", language="bash", envs={"OWN": "cell"}) == "sandbox cell\n"
    )
    assert one.text("echo $PWD $kept $OWN", language="bash") == "/tmp 1\n"
    failed = one.run("echo oh >&2; (exit 3)", language="bash")
    assert failed.error.value == "3"


def test_an_unknown_language_is_refused(both):
    with pytest.raises(e2b.SandboxException):
        both.run("1", language="intercal")


def test_hanging_up_interrupts_the_cell(one):
    class HangUpError(Exception):
        pass

    def hang_up(message):
        raise HangUpError

    with pytest.raises(HangUpError):
        one.run("import time; kept = 1; print('begun', flush=True); time.sleep(100000)", on_stdout=hang_up)
    assert one.text("kept") == "1"
