import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import benchmark_builder as cvb
from benchmark_builder.builds.building import BENCHMARKS


def shuffled(content, rng):
    """Records, fields and a graph's objects in another order. Lists of text and programs keep theirs."""
    if isinstance(content, dict):
        ordered = ("semantic", "program", "ocr_info", "answers")
        items = [(key, value if key in ordered else shuffled(value, rng)) for key, value in content.items()]
        return dict(rng.sample(items, len(items)))
    if isinstance(content, list) and content and isinstance(content[0], dict):
        return [shuffled(item, rng) for item in rng.sample(content, len(content))]
    return content


@pytest.fixture(scope="module")
def shuffled_files(miniature):
    """The shuffled text of each JSON file of the miniature sources, by the file's relative path."""
    texts = {}
    for file in miniature.rglob("*.json"):
        texts[file.relative_to(miniature)] = json.dumps(shuffled(json.loads(file.read_text()), random.Random(0)))
    return texts


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_fingerprint_follows_the_seed_and_not_the_record_order(name, sources, shuffled_files, monkeypatch):
    first = cvb.build(name, sources=sources)
    assert not [check for check in cvb.verify(first) if check.problem]
    for path, text in shuffled_files.items():
        (sources / path).write_text(text)
    monkeypatch.setattr("benchmark_builder.sources.records._BLOCK", 400_000)
    monkeypatch.setattr("benchmark_builder.steps.sizes._MAX_BUFFERED", 500)
    again = cvb.build(name, sources=sources)
    assert again.metadata["sources"] != first.metadata["sources"]
    assert (again.fingerprint, again.metadata["funnel"]) == (first.fingerprint, first.metadata["funnel"])
    other = cvb.build(name, sources=sources, seed=1, out="other")
    assert (other.fingerprint == first.fingerprint) == (name == "vqacl")  # no draws


def test_zips_give_the_same_manifest_as_loose_files(miniature, function):
    for dataset in ("gqa", "cric", "textvqa"):
        shutil.make_archive(f"zipped/{dataset}/any name", "zip", miniature, dataset)
    shutil.copy(miniature / "MINIATURE.txt", "zipped")
    manifest = cvb.build("clove-function", sources="zipped")
    assert manifest.fingerprint == function.fingerprint
    path = manifest.table("test")["image_path"][0]
    assert manifest.image(path).tobytes() == function.image(path).tobytes()


def test_a_truncated_source_is_named_and_the_manifest_stays(sources, cli):
    before = cvb.build("clove-function", sources=sources, out="out")
    file = sources / "gqa/train_sceneGraphs.json"
    file.write_bytes(file.read_bytes()[:5000])
    result = cli("build", "clove-function", "--sources", sources, "--out", "out", "--seed", 1)
    assert result.exit_code == 1
    assert f"{file}: the JSON breaks off at byte 5,000" in result.stderr
    assert cvb.load("out").fingerprint == before.fingerprint
    assert not any(check.failed for check in cvb.verify("out"))


def test_miniature_sources_never_stand_in_silently(sources):
    manifest = cvb.build("clove-function", sources=sources, tasks="o")
    assert (manifest.path, manifest.origin) == (Path("manifests/clove-function-sample"), "sample")
    assert "miniature sources" in (manifest.path / "README.md").read_text()


def test_no_local_path_is_in_a_published_file(sources, scene, tmp_path):
    scores = shutil.copy(scene.path / "images.parquet", tmp_path)
    manifest = cvb.build("clove-scene", sources=sources, settings={"scenes.classifier": scores})
    for name in ["manifest.json", *manifest.metadata["files"]]:
        assert str(tmp_path).encode() not in (manifest.path / name).read_bytes()


def test_the_users_sources_are_only_read(sources):
    before = {path: path.stat().st_mtime_ns for path in sources.rglob("*")}
    cvb.build("clove-scene", sources=sources)
    assert {path: path.stat().st_mtime_ns for path in sources.rglob("*")} == before


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["score", "--help"], {"torch", "pandas"}), (["build", "clove-scene", "--sample"], {"torch"})],
)
def test_light_commands_import_nothing_heavy(arguments, unwanted, miniature):
    run = f"main({arguments}, standalone_mode=False)"
    code = f"import sys; from benchmark_builder.cli import main; {run}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "click" in modules
    assert unwanted.isdisjoint(modules)
