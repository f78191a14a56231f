import hashlib
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

import benchmark_builder as cvb
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import read_whole
from tests.catalogue import change_downloads


def test_the_managed_folder_fetches_what_it_lacks_once(server, miniature, monkeypatch, cli):
    shutil.copytree(miniature / "textvqa", server.root / "textvqa", ignore=shutil.ignore_patterns("*.jpg"))
    (server.root / "gqa").mkdir()
    for name, pattern in {"questions1.2.zip": "*_questions*.json", "sceneGraphs.zip": "*Graphs.json"}.items():
        with ZipFile(server.root / "gqa" / name, "w") as archive:
            for file in (miniature / "gqa").rglob(pattern):
                archive.write(file, file.relative_to(miniature / "gqa"))
    monkeypatch.setenv("CVB_MIRROR", server.url)
    change_downloads(monkeypatch, "textvqa", sha256="")
    result = cli("build", "clove-function", "--tasks", "oarls")
    assert result.exit_code == 0
    assert "Downloading 6 files, 1.5 GB and 2 of unknown size" in result.stderr
    assert len(server.requests) == 6
    assert cli("build", "clove-function", "--tasks", "oarls").exit_code == 0
    assert len(server.requests) == 6


def test_a_failed_download_names_files_addresses_and_sample(cli):
    result = cli("build", "clove-function", "--tasks", "o")
    assert result.exit_code == 1
    for part in ("gqa/train_balanced_questions.json", "nlp/data/gqa/questions1.2.zip", "sceneGraphs.zip", "--sample"):
        assert part in result.stderr


def test_nothing_is_fetched_for_the_users_folder_or_while_cric_is_absent(server, monkeypatch):
    monkeypatch.setenv("CVB_MIRROR", server.url)
    with pytest.raises(cvb.CvbError, match=r"lacks gqa/train_balanced_questions\.json"):
        cvb.build("clove-function", sources=".", tasks="o")
    with pytest.raises(cvb.CvbError, match="--tasks oarls"):
        cvb.build("clove-function")
    assert server.requests == []


def test_files_are_found_by_name_at_any_depth():
    Path("gqa/unpacked/all").mkdir(parents=True)
    Path("gqa/unpacked/all/1.jpg").touch()
    Path("gqa/unpacked/loop").symlink_to("..")
    assert str(Sources.at(".").find("gqa/images/1.jpg")) == "gqa/unpacked/all/1.jpg"
    assert Sources.at(".").locate("gqa/images/1.jpg") == "gqa/unpacked/all/1.jpg"
    Path("gqa/1.jpg").touch()
    with pytest.raises(cvb.CvbError, match="two files named"):
        Sources.at(".").find("gqa/images/1.jpg")


def test_a_broken_zip_is_named():
    Path("gqa").mkdir()
    Path("gqa/sceneGraphs.zip").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(cvb.CvbError, match=r"sceneGraphs\.zip is not a whole zip"):
        Sources.at(".").require(["gqa/val_sceneGraphs.json"])


def test_a_replaced_or_unpacked_source_is_read_anew():
    def read():
        sources = Sources.at(".")
        return read_whole(sources, "gqa/a.json", int), sources.checksums["gqa/a.json"]

    Path("gqa").mkdir()
    for number in ("1", "2"):
        with ZipFile("gqa/all.zip", "w") as archive:
            archive.writestr("a.json", number)
        assert read() == (int(number), hashlib.sha256(number.encode()).hexdigest())
    Path("gqa/a.json").write_text("3")
    assert read() == (3, hashlib.sha256(b"3").hexdigest())


def test_a_path_outside_the_sources_searches_no_other_folder(tmp_path):
    (tmp_path / "sources").mkdir()
    (tmp_path / "unrelated.zip").write_text("no zip")
    (tmp_path / "here.png").write_text("")
    sources = Sources(tmp_path / "sources", by_name=False)
    assert sources.find("../elsewhere/1.png") is None
    assert sources.find("../here.png") is not None
