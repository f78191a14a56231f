import gc
import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import benchmark_builder as cvb
from benchmark_builder.cli import main
from benchmark_builder.sources.downloads import resumable
from benchmark_builder.sources.miniatures import miniature_sources
from tests.server import Server

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
gc.set_threshold(200_000)  # as the `cvb` command does

_DATA = os.environ.get("CVB_TEST_DATA") and Path(os.environ["CVB_TEST_DATA"]).resolve()

# The first worker has the slow tests that score questions, so that only one worker compiles METEOR.
_SLOW_ON_FIRST_WORKER = (
    "tests/gpu/",
    "tests/models/devices/",
    "tests/models/fewshot/",
    "tests/models/plugins/",
    "tests/models/sweeps/",
    "tests/test_docs.py",
    "tests/test_installing.py",
    "tests/test_tutorial_own_data.py",
)
_SLOW_ON_SECOND_WORKER = ("tests/builds/clove/scenes/test_by_images.py", "tests/models/", "tests/test_faults.py")


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of a test's name. An archive's hold the time, and the workers must agree on the names."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    """Each worker gets one half of the list. A half begins with slow tests, and ends with quick tests to share out."""
    first_workers, second_workers, quick = [], [], []
    for item in items:
        if item.nodeid.startswith(_SLOW_ON_FIRST_WORKER):
            first_workers.append(item)
        elif item.nodeid.startswith(_SLOW_ON_SECOND_WORKER):
            second_workers.append(item)
        else:
            quick.append(item)
    room = max(0, len(items) // 2 - len(first_workers))
    items[:] = first_workers + quick[:room] + second_workers + quick[room:]


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_mirror(tmp_path_factory):
    """No test touches the user's cache or reaches a real address: the mirror is an empty server of our own."""
    with pytest.MonkeyPatch.context() as patch, Server(tmp_path_factory.mktemp("nothing")) as empty:
        own = tmp_path_factory.getbasetemp()
        patch.setenv("CVB_CACHE", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        patch.setenv("CVB_IMAGE_CACHE", str(own / "image-caches" / "of-fixtures"))
        patch.setenv("CVB_MIRROR", empty.url)
        patch.setattr(resumable, "_RETRY", resumable._RETRY.new(total=2, backoff_factor=0))
        yield


@pytest.fixture(scope="module", autouse=True)
def _quick_garbage_collection():
    """The collector skips all that is alive before a module's tests. Walking the libraries takes it half a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, tmp_path_factory, monkeypatch):
    """The tests share compiled code and the miniature sources, but no test finds another's embeddings or features."""
    monkeypatch.setenv("CVB_IMAGE_CACHE", str(tmp_path_factory.getbasetemp() / "image-caches" / tmp_path.name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CVB_DATA", str(tmp_path / "managed"))


@pytest.fixture(scope="session")
def data():
    if not _DATA:
        pytest.skip("CVB_TEST_DATA is not set")
    return _DATA


@pytest.fixture(scope="session")
def rounds():
    """Of the tests that kill and fuzz."""
    return int(os.environ.get("CVB_TEST_ROUNDS", 1))


@pytest.fixture(scope="session")
def miniature(_own_cache_and_mirror):
    return miniature_sources()


@pytest.fixture
def sources(miniature, tmp_path):
    """A copy of the miniature annotations that a test may change."""
    return shutil.copytree(miniature, tmp_path / "sources", ignore=shutil.ignore_patterns("*.jpg"))


@pytest.fixture(scope="session")
def scene(miniature, tmp_path_factory):
    return cvb.build("clove-scene", sample=True, out=tmp_path_factory.mktemp("built") / "scene")


@pytest.fixture(scope="session")
def function(miniature, tmp_path_factory):
    return cvb.build("clove-function", sample=True, out=tmp_path_factory.mktemp("built") / "function")


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    with Server(tmp_path / "served") as running:
        yield running


@pytest.fixture
def cli():
    """Runs a command. A traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def draft_figures(monkeypatch):
    """Figures are saved with fewer pixels and simpler fonts. `test_reporting.py` checks the real size and fonts."""
    from matplotlib.figure import Figure

    from benchmark_builder.report.plots import figures

    savefig = Figure.savefig
    monkeypatch.setitem(figures._STYLE, "pdf.fonttype", 3)
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, file, **options: savefig(figure, file, **options | {"dpi": 40})
    )


@pytest.fixture
def jsonl(tmp_path):
    def write(name, records):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def vqg23(miniature, tmp_path_factory):
    return cvb.build("vqg23", sample=True, out=tmp_path_factory.mktemp("built") / "vqg23")


@pytest.fixture(scope="session")
def vqacl(miniature, tmp_path_factory):
    return cvb.build("vqacl", sample=True, out=tmp_path_factory.mktemp("built") / "vqacl")


@pytest.fixture(scope="session")
def oracle():
    from tests.oracle import Oracle

    return Oracle()


@pytest.fixture(scope="session")
def hub(data):
    """For tests that fetch pretrained weights. They run when the tests on real data do."""
