"""What a run keeps of its making, and what it can do after it has been handed over."""

import linecache
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

import click
import pytest

import benchmark_builder as cvb
import reference_models
from benchmark_builder.runs.record import Code, Record
from reference_models import cli as commands
from reference_models.plugins.code_copies import keep_code, reference_of_copy
from reference_models.plugins.components import Setup, find
from reference_models.predicting import _with_moved_model
from reference_models.provenance import note_sweep
from reference_models.runs.commands import command_line, note_command
from reference_models.storage import hub
from tests.models.colours import colours, record, train
from tests.models.plugins.test_trusted_code import _own_modules, forget_modules, write  # noqa: F401

GROWING = """
from pathlib import Path
import reference_models

Path("imported").touch()

class Handed(reference_models.Method):
    def extend_model(self, stage, model):
        return model if {number} else None
"""


def lines(run="run"):
    return Path(run, "provenance/commands.txt").read_text().splitlines()


def method(name_or_class):
    return find(name_or_class, reference_models.Method, {}, "")


def copy_of(component):
    keep_code(Path("run"), Setup({"method": component}, object, {}))
    return "".join(shlex.split(reference_of_copy(Path("run"), Code(sha256=component.sha256))))


def test_a_project_is_handed_over(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("project").mkdir()
    monkeypatch.chdir("project")
    fingerprint = colours().fingerprint
    Path("mine.py").write_text(GROWING.format(number=1))
    score = train(method=f"{Path.cwd()}/mine.py:Handed")
    for name in ("scores.json", "predictions.jsonl"):
        Path("run", name).unlink()
    command = "train mine.py:Handed --manifest colours --out run --model siglip --preset tiny --set training.steps=2"
    for _ in range(2):  # the second command only scores
        assert cli(*command.split()).exit_code == 0
    assert lines() == [
        "reference_models.train('~/project/mine.py:Handed', 'colours', 'run', model='siglip', preset='tiny', seed=0, "
        "settings={'training.steps': 2})",
        f"cvb {command}",
    ]
    assert record()["manifest"] == "../colours"
    assert not [file for file in Path("run").rglob("*") if file.is_file() and bytes(tmp_path) in file.read_bytes()]

    monkeypatch.chdir(tmp_path)
    shutil.move("project", "far/away")
    assert cvb.build("far/away/run").fingerprint == fingerprint
    shutil.rmtree("far/away/images")
    Path("far/away/mine.py").unlink()
    monkeypatch.setattr("reference_models.stored_classes.trusted_classes", lambda base, name: [])
    assert cvb.score("far/away/run").metrics == score.metrics
    with pytest.raises(cvb.CvbError, match="imports no code") as error:
        reference_models.predict("far/away/run")
    assert not Path("imported").exists()
    flag, copy = shlex.split(str(error.value).rpartition("pass: ")[2])
    assert cli("predict", "far/away/run", flag, copy).exit_code == 0
    assert Path("far/away/run/predictions-colours-test.jsonl").exists()
    assert record("far/away/run")["code_changes"] == []


def test_an_accepted_edit_is_kept_beside_the_first_code():
    colours()
    for number in (1, 2):
        Path("mine.py").write_text(GROWING.format(number=number))
        train(method="mine.py:Handed", order=["one"], accept_changed_code=True)
    copies = {file.read_text() for file in Path("run/provenance/code").glob("*/mine.py")}
    assert copies == {GROWING.format(number=1), GROWING.format(number=2)}


@pytest.mark.parametrize("reference", ["mine.py:Mine", "lab_tools.methods:Mine"])
def test_a_copy_with_its_modules_has_the_same_hash(reference):
    write()
    Path("lab_tools/methods.py").write_text(Path("mine.py").read_text().replace("from lab_tools.", "from ."))
    component = method(reference)
    copy = copy_of(component)
    assert not list(Path("run").rglob("unused.py"))
    forget_modules()
    shutil.rmtree("lab_tools")
    for file in Path().glob("*.py"):
        file.unlink()
    assert method(copy).sha256 == component.sha256


def test_a_notebooks_class_is_copied_without_the_rest_of_its_cell(monkeypatch):
    notebook = ModuleType("lab_notebook")
    monkeypatch.setitem(sys.modules, notebook.__name__, notebook)
    cells = [
        "import math as m\nfrom reference_models import Method\nRATE = 4\n",
        "SCALE = 3\nclass Cell(Method):\n    def value(self):\n        return m.sqrt(RATE) * SCALE\nprivate = 1\n",
    ]
    for number, cell in enumerate(cells):
        name = f"<cell {number}>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
        exec(compile(cell, name, "exec"), vars(notebook))
    component = method(notebook.Cell)
    copy = copy_of(component)
    assert "private" not in Path(copy.rpartition(":")[0]).read_text()
    assert (method(copy).sha256, method(copy).cls.value(None)) == (component.sha256, 6)


def test_code_with_a_key_is_not_copied(monkeypatch, caplog):
    monkeypatch.setenv("CVB_API_KEY", "a-very-secret-key")
    Path("mine.py").write_text(GROWING.format(number="'a-very-secret-key'"))
    assert copy_of(method("mine.py:Handed")) == ""
    assert "seems to hold a key" in caplog.text


def test_a_command_names_no_server_and_no_key():
    arguments = "net --manifest m --out run --api=lab-host:80/v1 --set model.api_key=abc --set model.at=http://lab-host"
    with commands.evaluate.make_context("eval", arguments.split()):
        note_command(Path("run"), command_line("eval"))
    assert lines() == ["cvb eval net --manifest m --out run --set model.api_key=KEY --set model.at=URL --api URL"]
    with click.Context(click.Command("eval", callback=print)):  # a user's own command
        assert command_line("eval") is None


def test_a_sweeps_files_and_commands_are_kept_once():
    Path("run").mkdir()
    Path("run/run.json").write_text("{}")
    for text in ("seed = 0", "seed = 0", "seed = 1"):
        Path("grid.toml").write_text(text)
        note_sweep(Path("run"), Path("grid.toml"), {"address": "lab-host:1", "skip_missing": False, "out": None})
    with commands.sweep.make_context("sweep", ["grid.toml", "--address", "lab-host:1"]):
        note_sweep(Path("run"), Path("grid.toml"), {})
    assert lines() == [
        "reference_models.sweep('grid.toml', address='HOST:PORT')",
        "cvb sweep grid.toml --address HOST:PORT",
    ]
    copies = {file.name: file.read_text() for file in Path("run/provenance/sweeps").iterdir()}
    assert copies == {"grid.toml": "seed = 0", "grid-2.toml": "seed = 1"}


def test_the_copy_of_a_sweeps_file_names_no_key_no_server_and_no_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("run").mkdir()
    Path("run/run.json").write_text("{}")
    text = 'manifest = "{}/colours"\nsettings.method.api_key = "{}"\nsettings.method.judge = "{}"\n'
    Path("grid.toml").write_text(text.format(tmp_path, "abc", "http://lab-host/v1"))
    note_sweep(Path("run"), Path("grid.toml"), {})
    assert Path("run/provenance/sweeps/grid.toml").read_text() == text.format("~", "KEY", "URL")


def test_a_recorder_keeps_its_call_and_the_recipe():
    manifest = colours()
    reference_models.Recorder("colours", "run", label="mine", seed=2)
    assert lines() == ["reference_models.Recorder('colours', 'run', label='mine', seed=2)"]
    assert cvb.build("run/provenance/recipe.json").fingerprint == manifest.fingerprint


@pytest.mark.parametrize(("config", "expected"), [("{}", "moved/models/net"), ("[]", "project/models/net")])
def test_a_models_folder_is_found_above_a_moved_run_only_if_it_is_unchanged(config, expected):
    folder = Path("project/models/net").resolve()
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    revisions = {}
    with hub.pinned(revisions):
        hub.revision_of(str(folder))
    shutil.move("project", "moved")
    Path("moved/models/net/config.json").write_text(config)
    stored = Record(settings={"model": {"name": str(folder)}}, revisions=revisions)
    assert _with_moved_model(Path("moved/runs/a"), stored).settings["model"]["name"] == str(Path(expected).resolve())
