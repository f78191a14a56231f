import os
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder import limits
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import read_whole

READERS = {
    "a.csv": cvb.score,
    "a.jsonl": cvb.import_manifest,
    "a.toml": lambda name: cvb.read_toml(Path(name)),
    "manifest.json": cvb.load,
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_past_its_limit_is_refused_unread(name):
    Path(name).touch()
    os.truncate(name, limits.DATA + 1)  # sparse
    with pytest.raises(cvb.CvbError, match=f"{name} has more than [\\d,]+ bytes"):
        READERS[name](name)


def test_what_counts_is_the_unpacked_size(monkeypatch):
    monkeypatch.setattr(limits.check_size, "__defaults__", (100_000,))
    with ZipFile("a.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("a.json", f"[{' ' * 100_000}]")
    pd.DataFrame({"question_id": ["1"] * 10_000, "answer": "no"}).to_parquet("a.parquet")
    for read in (lambda: read_whole(Sources.within("a.zip"), "any/a.json", list), lambda: cvb.score("a.parquet")):
        with pytest.raises(cvb.CvbError, match="more than 100,000 bytes"):
            read()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question_id,answer\n1," + "a" * 200_000),
        ("a.jsonl", '{"question_id": 1, "answer": ' + "[" * 1_000_000),
        ("a.jsonl", '{"question_id": 1, "answers": "' + "[" * 100_000 + '"}'),
        ("a.toml", "a = " + "[" * 100_000),
        ("a.toml", "a = " + "{b = " * 60 + "1" + "}" * 60),
        ("a.toml", "a." * 100_000 + "a = 1"),
        ("manifest.json", '{"recipe": ' + "[" * 1_000_000),
    ],
    ids=lambda value: value[:20],
)
def test_deep_nesting_and_endless_cells_are_refused(name, content):
    Path(name).write_text(content)
    with pytest.raises(cvb.CvbError, match=f"{name}.*(too long|deep|recursion|Stack overflow)"):
        READERS[name](name)
