import shutil
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmark_builder.sources import miniatures as sample
from benchmark_builder.sources.miniatures import miniature_sources
from benchmark_builder.sources.miniatures.world import DOTS, picture, world


def test_the_sources_are_the_same_every_time(miniature, monkeypatch, tmp_path):
    monkeypatch.setenv("CVB_CACHE", str(tmp_path))
    again = miniature_sources()
    files = [file.relative_to(again) for file in again.rglob("*.*")]
    assert len(files) > 1000
    assert all((again / file).read_bytes() == (miniature / file).read_bytes() for file in files)


def test_the_sources_are_drawn_again_when_their_code_or_world_changes(monkeypatch, tmp_path):
    code = shutil.copytree(Path(sample.__file__).parent, tmp_path / "code")
    drawn = []
    monkeypatch.setenv("CVB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sample, "__file__", str(code / "__init__.py"))
    monkeypatch.setattr(sample, "_WRITERS", {"any": lambda folder, random: drawn.append(folder)})
    assert miniature_sources() == miniature_sources()
    for name in ("world.toml", "gqa.py"):
        (code / name).write_text("changed")
        unfinished = miniature_sources()
    (unfinished / "MINIATURE.txt").unlink()
    miniature_sources()
    assert len(drawn) == 4


def test_names_and_colours_can_be_read_off_the_pixels(scene):
    names = {sort.icon.replace(" ", ""): sort.name for one in world().scenes.values() for sort in one.things}
    assert len(names) == 24
    for row in scene.table("test").drop_duplicates("image_id").itertuples():
        pixels = np.asarray(scene.image(row.image_path)).astype(int)
        for thing in picture(int(row.image_id[3:])).things:
            (left, top, side), dot = thing.box, DOTS[thing.size]
            dots = pixels[top + dot // 2 : top + side : dot, left + dot // 2 : left + side : dot]
            inked = np.abs(dots - world().colours[thing.color]).sum(axis=-1) < 60
            assert names["".join(np.where(inked.ravel(), "#", "."))] == thing.name


def test_the_functions_differ_in_their_answers(function):
    answers = function.table("train").groupby("task")["answer"].agg(set)
    for one, other in combinations(["object", "attribute", "knowledge", "scenetext"], 2):
        assert len(answers[one] & answers[other]) <= 1  # a made-up word can be "kite"
    assert function.table("test", tasks="s")["answer"].isin(answers["scenetext"]).mean() < 0.2
