"""Whose code a run imports, and which edits to that code a run notices."""

import json
import sys
from pathlib import Path

import pytest

import benchmark_builder as cvb
import reference_models
from reference_models.plugins.components import find
from reference_models.plugins.source_hash import source_hash
from tests.models.colours import colours, record, train
from tests.models.watching import EXAMPLES

TELLING = "from pathlib import Path\nPath('imported').touch()\n"
GROWING = """
import reference_models

class Growing(reference_models.Method):
    def extend_model(self, stage, model):
        return model
"""
ANNOTATED = """
import reference_models

RATE: float = {rate}

class Mine(reference_models.Method):
    def extra_loss(self, model, batch):
        return RATE
"""
FILES = {
    "mine.py": """
import json

import lab_plots
import reference_models
from lab_tools.weights import weight

TABLE = {"a": 1}
TABLE["a"] = 2
TABLE.update(b=3)
PARTS = {}
PARTS["c"] = 6
TABLE.update(PARTS)
if json:
    FACTOR = 4

class Mine(reference_models.Method):
    def extra_loss(self, model, batch):
        import lab_lazy

        return weight() * TABLE["a"] * FACTOR * lab_lazy.SCALE

for model in ["main"]:
    print(lab_plots, reference_models.Method)
""",
    "lab_tools/__init__.py": "",
    "lab_tools/weights.py": '"""Weights."""\nfrom .constants import BASE\ndef weight():\n return BASE * 5  # five\n',
    "lab_tools/constants.py": "BASE = 0.0\n",
    "lab_tools/unused.py": "UNUSED = 7\n",
    "lab_lazy.py": "SCALE = 8\n",
    "lab_plots.py": "COLOUR = 9\n",
}


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def write(old="", new=""):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace(old, new))


def mine():
    return find("mine.py:Mine", reference_models.Method, {}, "")


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("BASE * 5", "BASE * 6", True),
        ("BASE = 0.0", "BASE = 1.0", True),
        ("SCALE = 8", "SCALE = 1", True),
        ('["a"] = 2', '["a"] = 3', True),
        ("b=3", "a=3", True),
        ('["c"] = 6', '["c"] = 7', True),
        ("FACTOR = 4", "FACTOR = 5", True),
        ("# five", "# 5", False),
        ("Weights.", "The weights.", False),
        ("UNUSED = 7", "UNUSED = 1", False),
        ("COLOUR = 9", "COLOUR = 1", False),
        ('["main"]', '["other"]', False),
    ],
)
def test_the_hash_covers_the_users_modules_that_a_class_uses(old, new, counts):
    write()
    before = mine().sha256
    forget_modules()
    write(old, new)
    assert (mine().sha256 != before) == counts


def test_the_hash_covers_a_constant_that_has_an_annotation():
    """`source_hash` alone holds a run of format version 2 to its code."""
    hashes = set()
    for rate in (1, 2):
        Path(f"rate{rate}.py").write_text(ANNOTATED.format(rate=rate))
        hashes.add(source_hash(find(f"rate{rate}.py:Mine", reference_models.Method, {}, "").cls))
    assert len(hashes) == 2


def test_a_run_refuses_an_edited_module_and_so_does_a_process_that_has_imported_it():
    colours()
    write()
    train(method="mine.py:Mine", order=["one"])
    write("BASE = 0.0", "BASE = 1.0")
    with pytest.raises(cvb.CvbError, match=r"constants\.py has changed since this process imported it"):
        train("new", method="mine.py:Mine", order=["one"])
    forget_modules()
    with pytest.raises(cvb.CvbError, match="code of Mine has changed"):
        train(method="mine.py:Mine", order=["one"])


def test_a_run_of_format_version_2_resumes_with_the_hash_that_it_has():
    colours()
    write()
    score = train(method="mine.py:Mine", order=["one"])
    earlier = record() | {"format_version": 2}
    earlier["code"]["method"]["sha256"] = source_hash(mine().cls)
    Path("run/run.json").write_text(json.dumps(earlier))
    assert train(method="mine.py:Mine", order=["one"]) == score
    assert record()["code"]["method"]["sha256"] == mine().sha256


@pytest.mark.parametrize("reference", ["lab_stranger.py:Net", "lab_stranger:Net"])
def test_predict_imports_nothing_that_a_record_names(reference, vqg23):
    colours()
    train(order=["one"])
    Path("lab_stranger.py").write_text(TELLING)
    code = {"reference": reference, "sha256": "0", "builds_model": True}
    few_shot = {"order": [], "model": "", "manifest": str(vqg23.path), "fingerprint": vqg23.fingerprint}
    stored = record()
    for changes in (
        {"model": "Net", "code": {"model": code}},
        {"model": reference, "code": {"model": code | {"builds_model": False}}},
        {"model": reference},
        {"method": "Net", "code": {"method": code}},
        few_shot | {"method": reference},
        few_shot | {"method": "Net", "code": {"method": code}},
    ):
        Path("run/run.json").write_text(json.dumps(stored | changes))
        with pytest.raises(cvb.CvbError) as error:
            reference_models.predict("run")
        assert not Path("imported").exists()
        assert "imports no code" in str(error.value) or "does not ship" in str(error.value)


def test_a_models_folder_brings_no_code():
    colours()
    train(model="vlm", order=["one"])
    config = json.loads(Path("run/base-model/config.json").read_text())
    classes = dict.fromkeys(["AutoConfig", "AutoProcessor", "AutoModelForImageTextToText"], "net.Net")
    Path("run/base-model/config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": classes}))
    Path("run/base-model/net.py").write_text(TELLING)
    with pytest.raises(cvb.CvbError, match="Cannot load"):
        reference_models.predict("run")
    assert not Path("imported").exists()


@pytest.fixture
def as_a_new_process(monkeypatch):
    """No class counts as loaded already."""
    monkeypatch.setattr("reference_models.plugins.components._subclasses", lambda base: iter(()))


def test_a_method_that_builds_the_model_is_named_on_the_command_line(cli, as_a_new_process):
    colours()
    Path("growing.py").write_text(GROWING)
    train(method="growing.py:Growing", order=["one"])
    assert "name it with --method" in cli("predict", "run").stderr
    assert cli("predict", "run", "--method", "growing.py:Growing").exit_code == 0
    assert "is an input" in cli("predict", "run", "--method", "growing.py:Growing", "--out", "growing.py").stderr


def test_an_installed_plugin_trains_and_predicts_by_its_name(as_a_new_process, monkeypatch):
    colours()
    Path("site/lab_net-1.0.dist-info").mkdir(parents=True)
    Path("site/lab_net-1.0.dist-info/METADATA").write_text("Name: lab-net\nVersion: 1.0\n")
    Path("site/lab_net-1.0.dist-info/entry_points.txt").write_text("[cvb.plugins]\nthumb = lab_net:Thumbnail\n")
    Path("site/lab_net.py").write_text((EXAMPLES / "own_model.py").read_text())
    monkeypatch.syspath_prepend(Path("site").absolute())
    train(model="thumb", order=["one"])
    assert reference_models.predict("run").exists()
