import hashlib
import random
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import benchmark_builder as cvb
from benchmark_builder.sources.catalogue import Download, catalogue
from benchmark_builder.sources.downloads.checked import bytes_to_fetch, fetch
from tests.catalogue import change_downloads
from tests.server import Server

RIGHT = random.Random(0).randbytes(400_000)
WRONG = RIGHT[::-1]
FOLDER = Path("got")
TARGET = FOLDER / "a.bin"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def second(tmp_path):
    (tmp_path / "second").mkdir()
    with Server(tmp_path / "second") as running:
        yield running


@pytest.fixture
def item(server, second, monkeypatch):
    """A download whose two addresses are both on loopback."""
    monkeypatch.delenv("CVB_MIRROR")
    addresses = {"url": f"{server.url}/a.bin", "second_url": f"{second.url}/a.bin"}
    return Download(**addresses, size=len(RIGHT), sha256=sha256(RIGHT), dataset="coco")


@pytest.mark.parametrize("first", [None, WRONG, b"<html>Moved</html>"], ids=["absent", "wrong", "page"])
def test_the_second_address_stands_in(item, server, second, first):
    if first is not None:
        (server.root / "a.bin").write_bytes(first)
    (second.root / "a.bin").write_bytes(RIGHT)
    fetch(item, FOLDER)
    assert TARGET.read_bytes() == RIGHT


def test_both_failures_are_named(item):
    with pytest.raises(cvb.CvbError, match=f"(?s){item.url}: HTTP 404.*{item.second_url}: HTTP 404"):
        fetch(item, FOLDER)


def test_a_mirror_is_the_only_address(item, server, second, monkeypatch):
    monkeypatch.setenv("CVB_MIRROR", f"{server.url}/mirror")
    with pytest.raises(cvb.CvbError, match="HTTP 404"):
        fetch(item, FOLDER)
    assert (server.requests, second.requests) == ([("/mirror/coco/a.bin", None)], [])
    for entry in catalogue().values():
        for download in entry.downloads:
            assert download.addresses() == [f"{server.url}/mirror/{download.dataset}/{download.name}"]


def test_a_part_from_one_address_is_not_continued_from_the_other(item, server, second):
    (server.root / "a.bin").write_bytes(WRONG)
    (second.root / "a.bin").write_bytes(RIGHT)
    server.cuts = [150_000, 0, 0, 0]
    fetch(replace(item, sha256=""), FOLDER)
    assert (TARGET.read_bytes(), second.requests) == (RIGHT, [("/a.bin", None)])


def test_a_part_resumes_at_its_own_address_although_the_first_is_back(item, server, second):
    (second.root / "a.bin").write_bytes(RIGHT)
    second.cuts = [150_000, 0, 0, 0]
    with pytest.raises(cvb.CvbError, match="connection failed"):
        fetch(item, FOLDER)
    assert 250_000 <= bytes_to_fetch(item, FOLDER) < 300_000
    (server.root / "a.bin").write_bytes(RIGHT)
    fetch(item, FOLDER)
    assert (TARGET.read_bytes(), server.sent) == (RIGHT, 0)
    assert second.requests[-1][1]


def test_a_web_page_at_the_other_address_does_not_cost_the_part(item, server, second):
    (server.root / "a.bin").write_bytes(RIGHT)
    (second.root / "a.bin").write_text("<html>Log in</html>")
    server.cuts = [150_000, 0, 0, 0]
    with pytest.raises(cvb.CvbError, match="web page"):
        fetch(item, FOLDER)
    assert bytes_to_fetch(item, FOLDER) < 300_000


def test_a_refused_file_is_kept_and_fetched_again_only_if_it_has_changed(item, server):
    (server.root / "a.bin").write_bytes(WRONG)
    for _ in range(2):
        with pytest.raises(cvb.CvbError, match=f"(?s){sha256(RIGHT)}.*{sha256(WRONG)}") as refusal:
            fetch(item, FOLDER)
        assert Path(re.search("kept as (.+)", str(refusal.value))[1]).read_bytes() == WRONG
        assert (TARGET.exists(), server.sent) == (False, len(WRONG))
    (server.root / "a.bin").write_bytes(RIGHT)
    fetch(item, FOLDER)
    assert TARGET.read_bytes() == RIGHT


def test_a_kept_file_is_taken_once_the_catalogue_has_its_checksum(item, server):
    (server.root / "a.bin").write_bytes(WRONG)
    with pytest.raises(cvb.CvbError, match="refused"):
        fetch(item, FOLDER)
    fetch(replace(item, sha256=sha256(WRONG)), FOLDER)
    assert (TARGET.read_bytes(), server.sent) == (WRONG, len(WRONG))


def test_a_build_takes_refused_files_only_through_the_advised_sources(server, miniature, monkeypatch, cli):
    shutil.copytree(miniature / "textvqa", server.root / "textvqa", ignore=shutil.ignore_patterns("*.jpg"))
    monkeypatch.setenv("CVB_MIRROR", server.url)
    build = ["build", "clove-function", "--tasks", "s"]
    first = cli(*build)
    sent = server.sent
    assert catalogue()["textvqa"].downloads[0].sha256 in first.stderr
    assert sha256((miniature / "textvqa/TextVQA_0.5.1_train.json").read_bytes()) in first.stderr
    assert [first.exit_code, cli(*build).exit_code, cli(*build, "--sources", "managed").exit_code] == [1, 1, 1]
    assert cli(*build, "--sources", re.search("`--sources (.+?)`", first.stderr)[1]).exit_code == 0
    assert cli(*build).exit_code == 1
    assert server.sent == sent


def test_a_build_checks_the_disk_before_it_downloads(server, monkeypatch):
    monkeypatch.setenv("CVB_MIRROR", server.url)
    change_downloads(monkeypatch, "textvqa", size=10**16)
    with pytest.raises(cvb.CvbError, match="disk is too small"):
        cvb.build("clove-function", tasks="s")
    assert server.requests == []


def test_the_retyped_categories_are_offered_and_not_taken():
    [categories] = catalogue()["iq"].downloads
    assert not categories.second_url
    with pytest.raises(cvb.CvbError, match=r"retyped copy .*/baselines/iq_answer_categories\.json"):
        fetch(categories, FOLDER)
