"""Every reader on damaged copies of a good file: it gives a result or a CvbError, and nothing else."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove.recipe import SceneRecipe
from benchmark_builder.builds.clove.scenes.from_file import from_file
from benchmark_builder.builds.clove.scenes.taxonomy import read_taxonomy
from benchmark_builder.exchange.publishing.index import read_index
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import read_whole
from reference_models.features.ocr_embeddings import read_vectors
from reference_models.features.own import OwnFeatures
from reference_models.sweeps.config import Overrides, read_sweep

PIECES = [b"", b"\0", b"\xff", b'"', b"'", b",", b"\n", b"[", b"]", b"{", b"-", b".", b"=", b"\\", b"\\ud800", b"\\N{"]
PIECES += [b"1e999", b"1e9999999", b"9" * 5000, b"nan", b"null", "²٣İ".encode(), b"[" * 3000]
VALUES = [None, True, -1, 0, 0.5, 2**70, 1e300, "", " ", "x", "²", "../x", "\0", [], [[]], [None], ["x"], {}, {"x": {}}]
ROWS = pd.DataFrame(
    {
        "question_id": ["1", "02", "3"],
        "task": list("aab"),
        "image_id": list("xyz"),
        "question": "Is it?",
        "answer": "no",
    }
)


def with_bytes_changed(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), data[other : other + 12]])
        data = data[:at] + piece + data[at + rng.choice([0, 1, 4, len(piece), len(piece)]) :]
    return data


def with_a_value_changed(content, rng):
    if not isinstance(content, dict | list) or not content or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    content[key] = with_a_value_changed(content[key], rng)
    if rng.random() < 0.05:
        del content[key]
    return content


@pytest.fixture
def fuzz(rounds):
    def run(path, read, tries=40):
        good, rng = Path(path).read_bytes(), random.Random(0)
        read()
        for _ in range(tries * rounds):
            by_value = str(path).endswith(".json") and rng.random() < 0.7
            bad = json.dumps(with_a_value_changed(json.loads(good), rng)).encode() if by_value else None
            Path(path).write_bytes(bad or with_bytes_changed(good, rng))
            with suppress(cvb.CvbError):
                read()
        Path(path).write_bytes(good)

    return run


def save(rows, name):
    writers = {
        "csv": rows.to_csv,
        "json": lambda name: rows.to_json(name, orient="records"),
        "parquet": rows.to_parquet,
    }
    writers[name.rpartition(".")[2]](name)
    return name


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_references_and_predictions(fuzz, suffix):
    manifest = cvb.import_manifest(save(ROWS, "clean.csv"))
    references = save(ROWS.assign(answers=[["no", "a"]] * 3, split="test"), f"references.{suffix}")
    fuzz(references, lambda: cvb.import_manifest(references, overwrite=True), 20)
    predictions = save(ROWS.assign(trained_on="ab"), f"predictions.{suffix}")
    fuzz(predictions, lambda: cvb.score(predictions, manifest))


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_generated_questions(fuzz, vqg23, suffix):
    queries = next(vqg23.episodes()).query[["question_id", "question"]][:3]
    path = save(queries.assign(episode=0, subset=True), f"asked.{suffix}")
    fuzz(path, lambda: cvb.score(path, vqg23, allow_missing=True), 10)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_scene_scores(fuzz, suffix):
    recipe = recipes.resolve("clove-scene", SceneRecipe, None, {}, False)
    taxonomy = read_taxonomy(recipes.SHIPPED / recipe.scenes.categories, recipe)
    path = save(
        pd.DataFrame({"image_id": [1, 1, 2], "category": ["bar", "beach", "bar"], "confidence": 0.4}), f"s.{suffix}"
    )
    fuzz(path, lambda: from_file(Path(path), taxonomy))


def test_recipes_and_sweep_files(fuzz):
    Path("a.toml").write_text(
        'seed = 1\nsizes.train = 5\n[answers]\ncommon = ["red"]\n[sample]\ntop_up.enabled = false'
    )
    fuzz("a.toml", lambda: recipes.resolve("clove-scene", SceneRecipe, Path("a.toml"), {}, True))
    Path("b.toml").write_text('manifest = "m"\nseed = [0, 1]\n[[grid]]\nmethod = "sgp"\nsettings.a.b = [0.1, 2]')
    fuzz("b.toml", lambda: read_sweep(Path("b.toml"), Overrides()), 200)


@pytest.mark.parametrize("name", ["manifest.json", "test.parquet"])
def test_a_manifest(fuzz, name):
    manifest, predictions = cvb.import_manifest(save(ROWS, "m.csv")).path, save(ROWS, "predictions.csv")
    fuzz(manifest / name, lambda: (cvb.verify(manifest), cvb.score(predictions, manifest)))


def test_an_index(fuzz):
    index = cvb.publish(cvb.import_manifest(save(ROWS, "m.csv")), "site")
    fuzz(index, lambda: read_index(index.read_bytes(), index), 200)


def test_a_zip(fuzz):
    Path("plain").mkdir()
    path = shutil.make_archive("a", "zip", Path(save(ROWS, "plain/a.json")).parent)
    fuzz(path, lambda: read_whole(Sources.within(path), "any/a.json", list), 200)


def test_a_users_features(fuzz):
    def read():
        own = OwnFeatures(Path())
        return own.read(pd.DataFrame({"image_path": ["1.jpg"]})), own.graphs(pd.Series(["1.jpg"]))

    np.savez("1.npz", features=np.ones((1, 2)), boxes=[[0, 0, 1, 1]], labels=["cup"])
    Path("graphs.json").write_text('{"1": ["cup"]}')
    Path("a.vec").write_text(f"1 300\ncup {'1 ' * 300}")
    fuzz("1.npz", read, 200)
    fuzz("graphs.json", read)
    fuzz("a.vec", lambda: read_vectors(Path("a.vec"), {"cup"}))


@pytest.mark.parametrize(
    ("benchmark", "datasets"),
    [("clove-function", "gqa cric textvqa"), ("vqg23", "vqa iq visual_genome"), ("visual7w", "visual7w")],
)
def test_the_sources(fuzz, sources, benchmark, datasets):
    for file in sorted(file for dataset in datasets.split() for file in (sources / dataset).rglob("*.json")):
        if "train" not in file.name and "_all_" not in file.name:
            fuzz(file, lambda: cvb.build(benchmark, sources=sources, overwrite=True), 1)
