"""Stamps of files, cached folders, and what counts as downloaded, with each input changed alone."""

import hashlib
import runpy
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from msgspec.structs import replace

from benchmark_builder import CvbError
from benchmark_builder.core.atomic import make_once
from benchmark_builder.core.files import LooseFile, ZippedFile, content_checksum
from benchmark_builder.exchange.fetching import image_notes
from benchmark_builder.scoring.text import compiled
from benchmark_builder.scoring.text.meteor import paraphrase_table
from benchmark_builder.sources import miniatures as sample
from benchmark_builder.sources.catalogue import Download
from benchmark_builder.sources.downloads import refused
from benchmark_builder.sources.downloads.checked import bytes_to_fetch, fetch
from benchmark_builder.sources.downloads.resumable import download, has_changed, resumable_address

STATUS = {"st_size": 1, "st_mtime_ns": 2, "st_ctime_ns": 3, "st_ino": 4}
CONTENT = b"0123456789"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
ETAG = f'"{SHA256}"'
TARGET = Path("got/a.bin")


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CVB_CACHE", str(tmp_path / "cache"))


def loose(**changes):
    return LooseFile(SimpleNamespace(name="a.jpg", stat=lambda: SimpleNamespace(**STATUS | changes)))


def zipped(**changes):
    listed = SimpleNamespace(**{"file_size": 1, "CRC": 2} | changes)
    return ZippedFile(SimpleNamespace(getinfo=lambda member: listed), "images/a.jpg")


def test_a_stamp_follows_each_part_of_a_files_status():
    assert [field for field in STATUS if loose(**{field: 9}).stamp == loose().stamp] == []
    assert [field for field in ("file_size", "CRC") if zipped(**{field: 9}).stamp == zipped().stamp] == []


def test_the_keys_of_embeddings_stay_as_they_have_been_released():
    assert (loose().cache_key, zipped().cache_key) == ("a.jpg:1:2", "images/a.jpg:1:2")


def test_a_files_checksum_covers_all_its_blocks():
    content = b"first" + bytes(1 << 20) + b"last"
    Path("large").write_bytes(content)
    assert content_checksum(LooseFile(Path("large"))) == hashlib.sha256(content).hexdigest()


def test_a_cached_folder_is_made_again_only_if_it_is_not_whole():
    def make(text):
        make_once(Path("made"), lambda path: (path / "a").exists(), lambda path: (path / "a").write_text(text))
        return Path("made/a").read_text()

    assert [make("first"), make("second")] == ["first", "first"]
    Path("made/a").unlink()
    assert make("third") == "third"


@pytest.mark.parametrize("name", ["a.py", "world.toml", "z.py", "__pycache__/a.pyc"])
def test_the_miniature_sources_follow_each_file_of_their_package(monkeypatch, name):
    monkeypatch.setattr(sample, "__file__", "package/__init__.py")
    monkeypatch.setattr(sample, "_WRITERS", {})
    Path("package/__pycache__").mkdir(parents=True)
    for file in ("a.py", "world.toml", "z.py"):
        Path("package", file).write_text("first")
    before = sample.miniature_sources()
    Path("package", name).write_text("later")
    assert (sample.miniature_sources() == before) == name.endswith(".pyc")
    assert sample.is_miniature(before)


@pytest.mark.parametrize("name", ["bleu.py", "meteor/aligning.py", "notes.txt"])
def test_compiled_code_follows_each_source_file_that_it_may_call(monkeypatch, name):
    def cache_folder():
        return runpy.run_path("text/compiled.py")["compiled"](zlib.crc32)

    monkeypatch.setattr(numba, "njit", lambda **options: lambda function: numba.config.CACHE_DIR)
    Path("text/meteor").mkdir(parents=True)
    shutil.copy(compiled.__file__, "text")
    Path("text", name).write_text("first")
    before = cache_folder()
    Path("text", name).write_text("later")
    assert (cache_folder() == before) == (name == "notes.txt")


@pytest.mark.parametrize("field", paraphrase_table.Table._fields)
def test_the_paraphrases_are_compiled_again_if_an_array_is_damaged_or_of_another_version(monkeypatch, field):
    def table(value):
        arrays = paraphrase_table.Table(*[np.full(4, value)] * 5)
        monkeypatch.setattr(paraphrase_table, "_compile", lambda path: arrays)
        return paraphrase_table.paraphrase_table().words[0]

    monkeypatch.setattr(paraphrase_table, "meteor_folder", Path)
    assert [table(1), table(2)] == [1, 1]
    [file] = Path("cache").glob(f"*/{field}.npy")
    file.write_bytes(file.read_bytes()[:-1])
    assert table(3) == 3
    file.write_bytes(b"")
    assert table(4) == 4
    monkeypatch.setattr(paraphrase_table, "_VERSION", 99)
    assert table(5) == 5


@pytest.fixture
def item(server, monkeypatch):
    """A download whose two addresses are both on the test's own server."""
    monkeypatch.delenv("CVB_MIRROR")
    (server.root / "a.bin").write_bytes(CONTENT)
    return Download(
        url=f"{server.url}/a.bin", second_url=f"{server.url}/2/a.bin", size=10, sha256=SHA256, dataset="coco"
    )


def hold(part, version, address):
    """Leave an unfinished download of `TARGET`."""
    TARGET.parent.mkdir(exist_ok=True)
    for suffix, text in {"part": part, "version": version, "address": address}.items():
        if text is not None:
            TARGET.with_name(f".a.bin.{suffix}").write_text(text)


@pytest.mark.parametrize(
    ("version", "address", "honours_if_range", "is_resumed"),
    [
        (ETAG, "url", True, True),
        (ETAG, None, True, True),
        (ETAG, "second_url", True, False),
        ("", "url", True, False),
        ('"earlier"', "url", True, False),
        ('"earlier"', "url", False, False),
    ],
)
def test_a_part_is_continued_only_at_its_address_and_version(
    item, server, version, address, honours_if_range, is_resumed
):
    server.if_range = honours_if_range
    hold("held", version, address and getattr(item, address))
    download(item.url, TARGET)
    assert TARGET.read_bytes() == (b"held456789" if is_resumed else CONTENT)
    assert [file.name for file in TARGET.parent.glob(".*") if file.suffix != ".lock"] == []


def test_a_part_that_is_longer_than_the_file_is_not_taken_for_it(item):
    hold("longer than the file", ETAG, item.url)
    download(item.url, TARGET)
    assert TARGET.read_bytes() == CONTENT


def test_only_what_is_not_there_is_fetched(item, server):
    hold("", ETAG, item.url)
    assert (bytes_to_fetch(item, TARGET.parent), resumable_address(TARGET)) == (10, None)
    hold("0123", ETAG, item.url)
    assert (bytes_to_fetch(item, TARGET.parent), resumable_address(TARGET)) == (6, item.url)
    fetch(item, TARGET.parent)
    fetch(item, TARGET.parent)
    download(item.url, TARGET)
    assert (bytes_to_fetch(item, TARGET.parent), len(server.requests)) == (0, 1)


def test_a_served_file_has_changed_if_its_version_or_else_its_size_has(item, server):
    held = [(ETAG, 10), ('"earlier"', 10), ("", 10), ("", 9)]
    assert [has_changed(item.url, version, size) for version, size in held] == [False, True, False, True]
    server.if_range = False
    assert [has_changed(item.url, version, 5) for version in (ETAG, '"earlier"')] == [False, True]
    assert not has_changed(item.second_url, "", 10)
    server.gzip = True
    assert not has_changed(item.url, "", 10)


@pytest.mark.parametrize("kind", ["sha256", "git_blob"])
def test_a_refused_file_stands_for_its_address_until_it_changes_there_or_is_deleted(item, server, kind):
    right = {"sha256": SHA256, "git_blob": hashlib.sha1(b"blob 10\0" + CONTENT).hexdigest()}
    item = replace(item, second_url="", **{"sha256": "", kind: right[kind]})
    (server.root / "a.bin").write_bytes(CONTENT[::-1])
    for _ in range(2):
        with pytest.raises(CvbError, match="is refused"):
            fetch(item, TARGET.parent)
    assert (server.sent, bytes_to_fetch(item, TARGET.parent), refused.at_every_address(item)) == (10, 0, True)
    with_second = replace(item, second_url=f"{server.url}/2/a.bin")
    assert (bytes_to_fetch(with_second, TARGET.parent), refused.at_every_address(with_second)) == (10, False)
    assert refused.kept_files(replace(item, dataset="gqa")) == refused.kept_files(replace(item, url="b.bin")) == {}
    (server.root / "a.bin").write_bytes(CONTENT)
    fetch(item, TARGET.parent)
    assert TARGET.read_bytes() == CONTENT
    [kept] = Path("managed/refused").rglob("a.bin")
    kept.unlink()
    assert refused.kept_files(item) == {}


def test_trust_in_refused_files_is_for_their_content(item):
    def path_after(checksum):
        Path("arrived").touch()
        refused.keep(item, item.url, Path("arrived"), checksum, "")
        return refused.sources_path([refused.RefusedDownload(item)])

    assert path_after("a" * 64) == path_after("a" * 64) != path_after("b" * 64)


def test_the_images_that_an_archive_lacks_are_noted_by_manifest_and_address(item):
    other = replace(item, url=f"{item.url}/elsewhere/a.bin")
    for archive, path in [(item, "1.jpg"), (other, "2.jpg"), (item, "3.jpg")]:
        image_notes.note_absent(Path("first"), archive, [path])
    assert image_notes.absent_from_archives(Path("first")) == {item.url: {"1.jpg", "3.jpg"}, other.url: {"2.jpg"}}
    assert image_notes.absent_from_archives(Path("second")) == {}


def test_fetched_images_are_noted_by_folder_and_a_later_folder_in_that_place_has_none():
    folders = [Path(name, "manifest/photos").resolve() for name in ("first", "second")]
    for folder in folders:
        folder.mkdir(parents=True)
        image_notes.note_fetched_images(folder.parent.relative_to(Path.cwd()))
    assert sorted(image_notes.folders_with_fetched_images()) == folders
    shutil.rmtree(folders[0])
    folders[0].mkdir()
    assert image_notes.folders_with_fetched_images() == folders[1:]
