"""`cvb build PATH/manifest.json` builds a manifest again."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import benchmark_builder as cvb

RECIPE = """
name = "mine"
seed = 3
exclude = "lists/bad.txt"
duplicates.enabled = false
[[sources]]
path = "tables/*.csv"
images = "pictures/all"
"""


def write_table(file, answer="oak"):
    rows = [f"q{number},Tree {number}?,{answer},{'ab'[number % 2]},{number}.png\n" for number in range(20)]
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("question_id,question,gold,task,image_path\n" + "".join(rows))


def draw(folder, blue=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(20):
        Image.new("RGB", (4, 4), (number, 0, blue)).save(f"{folder}/{number}.png")


@pytest.fixture
def own():
    write_table("project/tables/one.csv")
    draw("project/pictures/all")
    Path("project/lists").mkdir()
    Path("project/lists/bad.txt").write_text("q4\n")
    Path("project/mine.toml").write_text(RECIPE)
    settings = {"sources[0].columns.answer": "gold"}
    manifest = cvb.build("project/mine.toml", out="project/manifests/mine", settings=settings, tasks=["a"], seed=5)
    Path("project/mine.toml").unlink()
    return manifest


@pytest.fixture
def table():
    write_table("project/table.csv")
    draw("project")
    return cvb.import_manifest("project/table.csv", "project/table", columns={"answer": "gold"}, accuracy="exact")


def sent(manifest, **changes):
    """Only `manifest.json` arrives."""
    Path("sent.json").write_text(json.dumps(manifest.metadata | changes))
    return "sent.json"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clove-function", {"tasks": "ro", "seed": 4, "settings": {"sizes.train": 24}}),
        ("clove-scene", {"tasks": "ab"}),
        ("vqacl", {"tasks": "cn"}),
        ("vqg23", {"seed": 1}),
        ("vqg16", {}),
        ("visual7w", {}),
        ("ucit", {"tasks": ["ArxivQA"]}),
    ],
)
def test_a_shipped_benchmark_is_rebuilt_from_its_json_alone(name, options):
    original = cvb.build(name, sample=True, **options)
    rebuilt = cvb.build(sent(original))
    assert rebuilt.path.name == f"{name}-sample-rebuilt"
    assert rebuilt.metadata == original.metadata


def test_a_manifest_of_the_first_release_is_rebuilt():
    folder = Path(__file__).parents[1] / "frozen/v1/site/visual7w-sample"
    assert cvb.build(folder).fingerprint == cvb.load(folder).fingerprint


def test_a_recipe_is_rebuilt_without_its_file_after_a_move(own, cli):
    shutil.move("project", "moved")
    result = cli("build", "moved/manifests/mine/manifest.json")
    assert "has the same fingerprint" in result.stderr
    assert cvb.load("mine").metadata == own.metadata
    with pytest.raises(cvb.CvbError, match="with --sources"):
        cvb.build(sent(own))
    assert cvb.build(sent(own), sources="moved").fingerprint == own.fingerprint


def test_a_path_outside_the_recipes_folder_is_kept_only_on_this_machine():
    write_table("private/one.csv")
    Path("project").mkdir()
    Path("project/mine.toml").write_text('name = "mine"\n[[sources]]\npath = "../private/one.csv"\n')
    original = cvb.build("project/mine.toml", settings={"sources[0].columns.answer": "gold"})
    assert cvb.build(original.path).fingerprint == original.fingerprint
    assert "private" not in (original.path / "manifest.json").read_text()


def test_an_import_is_rebuilt_with_its_columns_and_its_rule(table):
    shutil.move("project", "moved")
    assert cvb.build("moved/table").metadata == table.metadata


def test_a_changed_source_is_named_and_the_original_stays(own):
    write_table("project/tables/one.csv", answer="elm")
    with pytest.raises(cvb.CvbError, match=r"(?s)is not the same.*another checksum: one\.csv"):
        cvb.build(own.path)
    with pytest.raises(cvb.CvbError, match="holds the original"):
        cvb.build(own.path, out=own.path)
    assert cvb.load(own.path).fingerprint == own.fingerprint != cvb.load("mine").fingerprint


def test_other_images_and_another_release_are_named(table):
    draw("project", blue=9)
    with pytest.raises(cvb.CvbError, match=r"(?s)Other images are at hand.*cvb 0\.0\.1 made the original"):
        cvb.build(sent(table, cvb_version="0.0.1"), sources="project")


def test_images_follow_a_copy_but_are_not_taken_for_others_of_their_names(table):
    shutil.copytree("project", "copy")
    shutil.copytree("project", "other")
    draw("other", blue=9)
    assert cvb.load("copy/table").images.file("0.png").path == Path("copy/0.png").resolve()
    assert cvb.load("other/table").images.file("0.png").path == Path("project/0.png").resolve()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sources": [{"path": "hf://datasets/lab/set"}]}, "downloads nothing"),
        ({"tasks": {"by": "clusters", "count": 2, "model": "lab/net"}}, "--set tasks.model=lab/net"),
        ({"scoring": {"rule": "telling.py:rule"}}, "Unknown rule"),
        ({"sources": 3}, "damaged"),
    ],
)
def test_a_strangers_recipe_runs_and_downloads_nothing(own, monkeypatch, changes, message):
    monkeypatch.setattr("benchmark_builder.builds.own.building._run", lambda *given: pytest.fail("It was built."))
    Path("telling.py").write_text("open('imported', 'w')")
    with pytest.raises(cvb.CvbError, match=message):
        cvb.build(sent(own, recipe=own.info.recipe | changes, options={}), sources="project")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../outside"}, "no folder's name"),
        ({"scoring": {"accuracy": "telling.py:rule"}}, "Unknown rule"),
        ({"origin": "release"}, "cvb import"),
        ({"sources": {}}, "from a stream"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused(table, changes, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.build(sent(table, **changes), sources="project")
    assert not Path("manifests").exists()


def test_a_strangers_scene_classifier_is_not_downloaded(scene, monkeypatch):
    monkeypatch.setattr("benchmark_builder.builds.building._run", lambda *given: pytest.fail("It was built."))
    scenes = scene.info.recipe["scenes"] | {"classifier": "images", "model": "lab/net"}
    with pytest.raises(cvb.CvbError, match=r"--set scenes\.model=lab/net"):
        cvb.build(sent(scene, recipe=scene.info.recipe | {"scenes": scenes}))
