"""Every shipped sweep runs to its tables and figures, by the commands of docs/papers.md, at the tiny size."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import timm
import transformers
from safetensors.torch import save_file

import benchmark_builder as cvb
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.schema import REQUIRED, SPLITS
from reference_models.sweeps.config import SHIPPED, Overrides
from reference_models.sweeps.disk import Estimator
from reference_models.sweeps.needs import feature_settings
from reference_models.sweeps.planning import plan_sweep
from reference_models.text.tokenizer import word_tokenizer

pytestmark = pytest.mark.usefixtures("in_this_process", "draft_figures")

PAGE = (Path(__file__).parents[3] / "docs/papers.md").read_text(encoding="utf-8")
COMMANDS = [shlex.split(line)[1:] for line in PAGE.splitlines() if line.startswith("cvb ")]
BRIEF = {
    "clove": {"training.steps": 1, "replay.epochs": 1, "replay.qa_tokens": 6, "sgp.graph_tokens": 4},
    "vqg": {"meta.steps": 1, "pretraining.epochs": 0.01, "adaptation.steps": 0, "adaptation.episodes": 1},
    "vqacl": {"training.steps": 1, "order": "rl"},
}
BRIEF["clove"] |= {"replay.own_replay": 4, "sgp.stored_prompts": 8}
BRIEF["vqg"] |= {"adaptation.beams": 1, "model.length": 5, "features.image_size": 32, "features.cells": 1}


@pytest.fixture
def sweep(cli):
    """Runs a sweep briefly, and checks the dry run's estimates against what it leaves."""

    def run(name, *options):
        settings = BRIEF[name.partition("-")[0]]
        if name == "clove-table":
            settings = settings | {"penalty.samples": 2, "vqg.epochs": 1}
        changes = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        runs = plan_sweep(Path(name), Path("runs", name), Overrides.of((), "tiny", settings)).runs
        estimator = Estimator()
        estimates = {run.folder: estimator.run(run) for run in runs}
        stores = [estimator.store(run.manifest, feature_settings(run)) for run in runs[:1]]

        result = cli("sweep", name, "--preset", "tiny", *changes, *options)
        assert result.exit_code == 0, result.stderr
        assert estimates == {folder: pytest.approx(size_of(folder), rel=0.25, abs=15_000) for folder in estimates}
        regions = [path.stat().st_size for path in runs[0].manifest.path.glob("features/grid-*/regions.npy")]
        assert stores == pytest.approx(regions, rel=0.05)
        return result.stdout

    return run


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def report(cli, word):
    """Run the page's reports that mention `word`. Returns each table by its file's name, with the methods as index."""
    tables = {}
    for command in COMMANDS:
        if command[0] == "report" and word in " ".join(command):
            result = cli(*command)
            assert result.exit_code == 0, f"{command}: {result.stderr}"
            out = Path(command[command.index("--out") + 1])
            if out.suffix == ".tex":
                assert cli(*command[: command.index("--out")], "--out", "table.csv").exit_code == 0
                tables[out.stem] = pd.read_csv("table.csv", index_col="Method").query("Role != 'blind'")
    if shutil.which("pdflatex"):
        inputs = "\n\n".join(rf"\noindent\input{{paper/{name}}}" for name in tables)
        page = r"\setlength{\textwidth}{7in}\setlength{\textheight}{30in}"
        Path("all.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs}}{page}\begin{{document}}{inputs}\end{{document}}"
        )
        ended = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all"], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout
        assert r"Overfull \hbox" not in ended.stdout
    return tables


@pytest.fixture
def clove(miniature, rounds):
    """Both settings. By default they have two tasks, so that the six orders fall together into two."""
    for name, tasks in (("clove-scene", "ab"), ("clove-function", "ks")):
        sizes = {"sizes.train": 12, "sizes.val": 2, "sizes.test": 6}
        cvb.build(name, sample=True, out=f"manifests/{name}", tasks=tasks if rounds == 1 else None, settings=sizes)


def test_the_page_names_every_sweep_of_the_papers_with_its_number_of_runs(scene, function, vqg23):
    swept = {command[1] for command in COMMANDS if command[0] == "sweep"}
    assert swept | {"vqacl-siglip", "ucit-table"} == {path.stem for path in SHIPPED.glob("*.toml")}
    clove = [str(scene.path), str(function.path)]
    manifests = {"clove-table": clove, "clove-ablations": clove, "vqg-table": [str(vqg23.path)]}
    for name in swept:
        runs = plan_sweep(Path(name), Path("out"), Overrides(manifests[name])).runs
        assert f"| `{name}` | {len(runs) * (3 if name == 'vqg-table' else 1)} |" in PAGE


@pytest.mark.usefixtures("clove")
def test_clove_table(sweep, cli, rounds):
    printed = sweep("clove-table")
    assert re.findall("^## (.*)", printed, re.MULTILINE) == ["clove-scene", "clove-function"]
    assert printed.count("| sgp |") == printed.count("| *offline (upper bound)* |") == 2

    tables = report(cli, "runs/clove-table")
    orders = 2 if rounds == 1 else 6
    assert tables["clove-2"].drop("offline").filter(regex=r"sample: \w+$").count().tolist() == [8] * 2 * orders
    for name in ("clove-4", "clove-5"):
        filled = tables[name].drop("offline").filter(regex="(accuracy|Forgetting|transfer)$").count()
        assert filled.tolist() == [8] * 3 * (orders + 1)
    assert len(list(Path("paper/figures").glob("*-forgetting-order-*.pdf"))) == 2 * orders


@pytest.mark.usefixtures("clove")
def test_clove_ablations(sweep, cli):
    printed = sweep("clove-ablations")
    assert printed.count("by replay.ratio: 1.5") == 2
    assert len(list(Path("runs/clove-ablations/figures").glob("*-over-*.pdf"))) == 6

    tables = report(cli, "runs/clove-ablations")
    points = {name: table.filter(regex=r"^clove-scene.*\d$").count(axis=1).to_dict() for name, table in tables.items()}
    assert sorted(tables["clove-3"].index) == [
        "sgp replay.ratio=0.9",
        "sgp, ground-truth prompts replay.ratio=0.9",
        "sgp, no graph replay",
    ]
    curves = {"sgp": 8, "sgp, ground-truth prompts": 5, "stored QA and predicted graphs": 5}
    assert points["clove-7"] == curves | {"real-rnd": 0, "vqg-replay": 0}
    assert points["clove-9a"] == {"sgp": 4, "real-rnd": 0, "vqg-replay": 0}
    assert points["clove-9b"] == {"sgp": 0, "real-rnd": 3, "vqg-replay": 0}
    assert cli(*next(command for command in COMMANDS if "paper/clove-data.html" in command)).exit_code == 0


@pytest.fixture
def small_encoders():
    """A BERT and an EfficientNet with random weights, in folders that bear the names which the sweep gives."""
    words = word_tokenizer(["what is the color"], ["[PAD]"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    tokenizer.save_pretrained("google-bert/bert-base-uncased")
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **shape))
    bert.save_pretrained("google-bert/bert-base-uncased")

    folder = Path("tf_efficientnet_b3.ap_in1k")
    folder.mkdir()
    network = timm.create_model("test_efficientnet")
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_efficientnet", "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))


def build_a_tenth(name):
    """Write a sample with only its first episodes and a few rows of each task, since each run reads all the rows."""
    whole = cvb.build(name, sample=True, out=f"whole/{name}", settings={"episodes.queries": 2, "episodes.shots": 2})
    episodes = {}
    for table in ("episodes", "val_episodes"):
        if whole.has_table(table):
            members = whole.table(table)
            episodes[table] = members[members["episode"].isin(members["episode"].unique()[:2])]
    in_episodes = pd.concat(episodes.values())["question_id"]
    rows = pd.concat([whole.table(split).assign(split=split) for split in SPLITS], ignore_index=True)
    is_early = rows.groupby(["task", "split"]).cumcount() < 12
    is_kept = rows["question_id"].isin(in_episodes) | (is_early & (rows["split"] == "train"))
    rows = rows.loc[is_kept, [*REQUIRED.names, "split"]]
    content = Content("asking", rows, whole.tasks, Funnel(), episodes, protocol=name, overlap=whole.overlap)
    write_manifest(Path("manifests", name), whole.name, "sample", content, checksums={})


@pytest.mark.usefixtures("small_encoders")
def test_vqg_table(sweep, cli, miniature):
    for name in ("vqg23", "vqg16", "visual7w"):
        build_a_tenth(name)
    printed = sweep("vqg-table")
    assert re.findall("^## (.*)", printed, re.MULTILINE) == ["vqg23", "vqg16", "visual7w"]

    tables = report(cli, "runs/vqg-table")
    headings = ("vqg16-sample, 3-way 2-shot", "visual7w-sample, 2-way 2-shot")
    titles = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "Parameters (M)")
    expected = {f"{heading}: {title}": 30 for heading in headings for title in titles}
    assert tables["vqg-2"].drop(columns=["Role", "Runs", "Notes"]).count().to_dict() == expected
    assert tables["vqg-3"]["CIDEr"].count() == 30
    assert "Generated questions" in Path("paper/vqg-4.html").read_text(encoding="utf-8")


def test_vqacl_siglip(sweep, cli, miniature):
    cvb.build("vqacl", sample=True, tasks="rl", out="manifests/vqacl")
    assert "Mean ± standard deviation of 3 seeds" in sweep("vqacl-siglip")
    table = pd.read_csv(cvb.write_report("runs/vqacl-siglip", "table.csv"))
    assert table.groupby("Role")["Runs"].sum().drop("blind").to_dict() == {
        "method": 9,
        "upper bound": 3,
        "shuffled images": 12,
    }
