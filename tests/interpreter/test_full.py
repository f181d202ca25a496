"""The full variant has the packages and languages of E2B's interpreter."""

import base64
import subprocess

import pytest

from hullbox.config.settings import load_settings
from hullbox.domain.sandboxes.machine import INTERPRETER_DISK
from tests.harness.server import HULLBOX, Server, environment
from tests.harness.waiting import wait_until
from tests.interpreter.cells import create, executed, pip_install_as_user, printed

pytestmark = [pytest.mark.manual, pytest.mark.timeout(5400)]
AWKWARD = 'a"b\\c $d %e\né'
USES = {
    "aiohttp": "import aiohttp; aiohttp.ClientTimeout(3).total == 3",
    "beautifulsoup4": "import bs4; bs4.BeautifulSoup('<b>a</b>', 'html.parser').b.text == 'a'",
    "bokeh": "import bokeh.plotting; bokeh.plotting.figure(title='a').title.text == 'a'",
    "e2b_charts": """import e2b_charts, matplotlib.figure
figure = matplotlib.figure.Figure(); figure.gca().bar(['a'], [1])
e2b_charts.chart_figure_to_dict(figure)['type'] == 'bar'""",
    "gensim": "import gensim; len(gensim.models.Word2Vec([['a', 'b']], min_count=1).wv) == 2",
    "imageio": "import imageio.v3; imageio.v3.imwrite('<bytes>', numpy.eye(2, dtype='u1'), extension='.png')[1] == 80",
    "joblib": "import joblib; len(joblib.hash(1)) == 32",
    "jupyter-server": "import jupyter_server; jupyter_server.version_info[0] == 2",
    "librosa": "import librosa; librosa.hz_to_note(440) == 'A4'",
    "nltk": "import nltk; nltk.edit_distance('a', 'b') == 1",
    "numba": "import numba; numba.njit(lambda x: x + 1)(1) == 2",
    "opencv-python": "import cv2; cv2.resize(numpy.eye(4), (2, 2)).shape == (2, 2)",
    "openpyxl": "import openpyxl; openpyxl.Workbook().sheetnames == ['Sheet']",
    "orjson": "import orjson; orjson.dumps([1]) == b'[1]'",
    "plotly, kaleido": "import plotly.graph_objects as go; go.Figure(go.Bar(y=[1])).to_image('png')[1:4] == b'PNG'",
    "pytest": "import pytest; pytest.approx(1) == 1",
    "python-docx": "import docx; docx.Document().add_paragraph('a').text == 'a'",
    "pytz": "import pytz; pytz.timezone('Asia/Tokyo').zone == 'Asia/Tokyo'",
    "requests, urllib3": "import requests, urllib3; urllib3.util.parse_url('/a').path == '/a'",
    "scikit-image": "import skimage.measure; int(skimage.measure.label(numpy.eye(2)).max()) == 1",
    "scikit-learn": "from sklearn import linear_model as m; round(m.LinearRegression().fit([[0], [1]], [0, 2]).coef_[0]) == 2",  # noqa: E501
    "soundfile": "import soundfile; soundfile.write('a.wav', [0.0], 8000); soundfile.info('a.wav').frames == 1",
    "spacy": "import spacy; len(spacy.blank('en')('a b')) == 2",
    "sympy": "import sympy; sympy.sqrt(4) == 2",
    "textblob": "import textblob; textblob.TextBlob('good').polarity > 0",
    "xarray": "import xarray; int(xarray.DataArray([1, 2]).sum()) == 3",
    "xlrd": "import xlrd; xlrd.colname(26) == 'AA'",
}


@pytest.fixture(scope="module")
def full_server(new_data_dir):
    """Its disk is built with no network, from what `--download-only` has fetched. The cache keeps it."""
    variables = environment({"code_interpreter": "full"})
    setup = [HULLBOX, "setup", "--template", INTERPRETER_DISK]
    for command in ([*setup, "--download-only"], ["unshare", "--net", *setup]):
        subprocess.run(command, env=variables, check=True)
    server = Server(new_data_dir())
    try:
        server.start(code_interpreter="full", cache_dir=load_settings().cache_dir, preload_templates="")
        wait_until(lambda: f"{INTERPRETER_DISK} is ready" in server.log, "the first boot ends", 1800)
        yield server
    finally:
        server.stop()


@pytest.fixture
def sandbox(full_server):
    with full_server.as_default():
        yield (created := create(envs={"FROM_CREATE": "sandbox"}))
        created.kill()


def test_each_package_works(sandbox):
    outcomes = {name: sandbox.run_code(f"import numpy\n{code}") for name, code in USES.items()}
    assert {name: each.error or each.text for name, each in outcomes.items() if each.text != "True"} == {}


def test_pip_downgrades_a_package_from_pypi_as_user(sandbox, tmp_path):
    assert printed(sandbox, "import xlrd; print(xlrd.__version__)") != ["2.0.1"]
    pip_install_as_user(sandbox, tmp_path, "xlrd==2.0.1")
    assert printed(sandbox, "!python3 -c 'import xlrd; print(xlrd.__version__)'") == ["2.0.1"]


def test_r(sandbox):
    assert printed(sandbox, "x <- 20; print('Hello')", language="r") == ["[1]", '"Hello"']
    showing = "cat(x + 1, Sys.getenv('FROM_CREATE'), Sys.getenv('OWN', 'unset'))"
    execution = executed(sandbox, showing, language="r", envs={"OWN": AWKWARD, "FROM_CREATE": "cell"})
    assert "".join(execution.logs.stdout) == f"21 cell {AWKWARD}"
    assert printed(sandbox, showing, language="r") == ["21", "sandbox", "unset"]
    (plot,) = executed(sandbox, "plot(1:3)", language="r").results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    assert "broken" in sandbox.run_code("stop('broken')", language="r").error.value


def test_java(sandbox):
    assert printed(sandbox, 'int x = 20; System.out.println("Hello")', language="java") == ["Hello"]
    assert executed(sandbox, "x + 1", language="java").text == "21"
    showing = 'System.out.print(System.getProperty("FROM_CREATE") + " " + System.getProperty("OWN"));'
    execution = executed(sandbox, showing, language="java", envs={"OWN": AWKWARD, "FROM_CREATE": "cell"})
    assert "".join(execution.logs.stdout) == f"cell {AWKWARD}"
    assert printed(sandbox, showing, language="java") == ["sandbox", "null"]
    assert "by zero" in sandbox.run_code("x / 0", language="java").error.value
