"""What the embeddings are kept under, with each input changed alone."""

import hashlib
import sys
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from benchmark_builder.builds.clove.scenes.by_images import by_images
from benchmark_builder.core.files import LooseFile, ZippedFile
from benchmark_builder.images import embedding_cache
from benchmark_builder.images.embedding_cache import EmbeddingCache, image_keys, pinned_revision


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CVB_CACHE", str(tmp_path / "cache"))


def fill(model="lab/net", kind="texts", key="a shop", vector=(1, 2)):
    EmbeddingCache(model, kind).fill([([key], np.array([vector]))])


def test_embeddings_are_kept_by_model_kind_key_and_version(monkeypatch):
    fill()
    fill(key="a park", vector=(3, 4))
    assert EmbeddingCache("lab/net", "texts").get(["a park", "a shop"]).tolist() == [[3, 4], [1, 2]]
    assert "a street" not in EmbeddingCache("lab/net", "texts")
    assert "a shop" not in EmbeddingCache("other/net", "texts")
    assert "a shop" not in EmbeddingCache("lab/net", "photos")
    monkeypatch.setattr(embedding_cache, "_VERSION", 99)
    assert "a shop" not in EmbeddingCache("lab/net", "texts")


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("config.json", False), ("model.safetensors", False), ("vocab.txt", False), (".note", True), ("logs/1", True)],
)
def test_the_embeddings_of_a_folder_follow_its_files(name, is_kept):
    Path("net/logs").mkdir(parents=True)
    for file in ("config.json", "model.safetensors"):
        Path("net", file).write_text("first")
    fill("net")
    Path("net", name).write_text("second")
    assert ("a shop" in EmbeddingCache(str(Path("net").absolute()), "texts")) == is_kept


def test_folders_whose_files_have_the_same_stamps_have_their_own_embeddings(monkeypatch):
    monkeypatch.setattr(LooseFile, "stamp", "the same")
    for name in ("first", "second"):
        Path(name).mkdir()
        Path(name, "config.json").touch()
    fill("first")
    assert "a shop" not in EmbeddingCache("second", "texts")


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04", b"no archive"], ids=["empty", "cut", "other"])
def test_a_damaged_shard_is_dropped_and_the_others_are_kept(content):
    fill()
    [shard] = Path("cache").rglob("*.npz")
    fill(key="a park")
    shard.write_bytes(content)
    cache = EmbeddingCache("lab/net", "texts")
    assert ("a shop" in cache, "a park" in cache, shard.exists()) == (False, True, False)


@pytest.mark.parametrize("pause", [-1, 1000])
def test_an_interruption_loses_no_finished_batch(monkeypatch, pause):
    def batches():
        yield ["a"], np.array([[1]])
        yield ["b"], np.array([[2]])
        raise KeyboardInterrupt

    monkeypatch.setattr(embedding_cache, "_SAVE_EVERY", pause)
    with pytest.raises(KeyboardInterrupt):
        EmbeddingCache("lab/net", "texts").fill(batches())
    assert EmbeddingCache("lab/net", "texts").get(["a", "b"]).tolist() == [[1], [2]]
    assert len(list(Path("cache").rglob("*.npz"))) == (2 if pause < 0 else 1)


def test_each_model_keeps_its_first_revision():
    fill("lab/used")
    assert [pinned_revision(name, str) for name in ("lab/used", "lab/new")] == ["True", "False"]
    assert pinned_revision("lab/used", lambda has_embeddings: "later") == "True"


def test_a_loose_image_is_read_once_for_each_name_and_stamp(monkeypatch):
    def key(name, content, stamp):
        Path(name).write_bytes(content)
        monkeypatch.setattr(LooseFile, "stamp", stamp)
        return image_keys({"1": LooseFile(Path(name))}, EmbeddingCache("lab/net", "photos"))["1"]

    red, blue = (hashlib.sha256(content).hexdigest() for content in (b"red", b"blue"))
    assert key("a.jpg", b"red", "first") == f"a.jpg:{red}"
    assert key("b.jpg", b"blue", "first") == f"b.jpg:{blue}"
    assert key("a.jpg", b"blue", "first") == f"a.jpg:{red}"
    assert key("a.jpg", b"blue", "second") == f"a.jpg:{blue}"
    Path("cache/vectors/checksums.json").write_text("[")
    assert key("a.jpg", b"red", "second") == f"a.jpg:{red}"


def test_a_zipped_images_key_follows_its_content_and_not_its_archive():
    keys = []
    for number, content in enumerate(["red", "red", "tan"]):
        with ZipFile(f"{number}.zip", "w") as archive:
            archive.writestr("a.jpg", content)
            keys.append(image_keys({"1": ZippedFile(archive, "a.jpg")}, EmbeddingCache("lab/net", "photos")))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("changes", "encoded"),
    [
        ({}, []),
        ({"batch_size": 1}, []),
        ({"model": "lab/other"}, ["a shop", "1.bmp"]),
        ({"templates": ["a {}", "the {}"]}, ["the shop"]),
        ({"prompt": "park"}, ["a park"]),
        ({"colour": "blue"}, ["1.bmp"]),
    ],
)
def test_only_the_prompts_and_images_that_are_new_to_a_model_are_encoded(monkeypatch, changes, encoded):
    def classify(model="lab/net", templates=("a {}",), batch_size=2, prompt="shop", colour="red"):
        seen = []

        def encode(items):
            seen.extend(map(str, items))
            return np.ones((len(items), 2))

        encoder = SimpleNamespace(encode_texts=encode, encode_images=lambda batches: map(encode, batches))
        monkeypatch.setattr(sys.modules[by_images.__module__], "_encoder", lambda model: encoder)
        Image.new("RGB", (4, 4), colour).save("draft.bmp")
        Path("draft.bmp").replace("1.bmp")
        taxonomy = SimpleNamespace(prompts=[[prompt]], predict_scenes=lambda images, probabilities: None)
        settings = SimpleNamespace(model=model, templates=templates, batch_size=batch_size)
        by_images({"1": LooseFile(Path("1.bmp"))}, taxonomy, settings)
        return seen

    assert classify() == ["a shop", "1.bmp"]
    assert classify(**changes) == encoded
