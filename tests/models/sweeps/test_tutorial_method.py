"""The blocks of docs/tutorial-method.md run on two tasks of the real VQACL slice, with the `tiny` preset."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.examples import METHOD_TUTORIAL, blocks, commands, shorten_training

ROWS = ["Fine-tuning", r"EWC~\cite{ewc}", r"SI~\cite{si}", r"A-GEM~\cite{agem}", "Pull-back (ours)"]


def follow_the_page(cli, sources):
    """Save the page's files and run its commands. Return each command's words with its output."""
    outputs = []
    for _, mark, text in blocks(METHOD_TUTORIAL):
        if mark:
            Path(mark).write_text(text.replace('"small"', '"tiny"').replace("image_size = 160", "image_size = 32"))
            continue
        text = text.replace("build vqacl", "build vqacl --tasks location,causal").replace("/data/vqa", str(sources))
        for _, *arguments in commands(text):
            result = cli(*arguments)
            assert result.exit_code == 0, f"{arguments}: {result.stderr}"
            outputs.append((arguments, result.stdout))
    return outputs


@pytest.mark.usefixtures("in_this_process", "draft_figures")
def test_a_method_goes_from_its_file_to_a_table_that_survives_a_move(cli, data, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    shorten_training(monkeypatch)
    _, _, (_, comparison), _, (table_command, _), _ = follow_the_page(cli, data / "larger")

    tested = [json.loads(path.read_text()) for path in Path("runs/methods/vqacl").glob("*/run.json")]
    labels = ("finetune", "ewc", "si", "agem", "pull-back")
    assert {(run["label"], run["seed"]) for run in tested} == {(label, seed) for label in labels for seed in range(3)}
    assert len(tested) == 15
    assert len(list(Path("runs/methods/validation/vqacl").glob("*/run.json"))) == 9
    assert re.search(r"average_accuracy.* to ", comparison)
    assert len(list(Path("paper/figures").glob("vqacl-val-*-over-method-share.pdf"))) == 1

    table = Path("paper/table.tex").read_text()
    positions = [table.index(row) for row in ROWS]
    assert positions == sorted(positions)
    assert "1 for Fine-tuning; 3 for EWC; 3 for SI; 1 for A-GEM; 3 for Pull-back (ours)" in table
    if shutil.which("pdflatex"):
        latex = ["pdflatex", "-interaction=nonstopmode", "paper"]
        ended = subprocess.run(latex, cwd="paper", capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout
        assert "Overfull" not in ended.stdout

    copy = tmp_path / "elsewhere/copy"
    for name in ("manifests", "runs"):
        shutil.copytree(name, copy / name)
    shutil.copy("table.toml", copy)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    in_copy = [str(copy / word) if word in ("runs/methods", "table.toml") else word for word in table_command]
    assert cli(*in_copy).exit_code == 0
    assert Path("paper/table.tex").read_text() == table

    own_run = next(copy.glob("runs/methods/vqacl/*ull*"))
    assert "cvb sweep methods.toml --select" in (own_run / "provenance/commands.txt").read_text()
    assert (own_run / "provenance/sweeps/methods.toml").exists()
    assert len(list(own_run.glob("provenance/code/*/pull_back.py"))) == 1
    assert cli("predict", own_run, "--split", "val").exit_code == 0
