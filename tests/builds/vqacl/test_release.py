import json
import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb

# From the authors' evaluator: questions and accuracy of all, of those in a group, and of those in G5.
EXPECTED = {
    "action": [(1448, 90.628453), (1373, 90.946832), (164, 88.048780)],
    "causal": [(217, 46.635945), (200, 47.550000), (20, 49.500000)],
    "location": [(702, 63.133903), (611, 62.405892), (85, 66.000000)],
}


def first_annotator(manifest):
    rows = manifest.table("test").itertuples()
    return [{"question_id": int(row.question_id), "answer": row.answers[0].capitalize() + "."} for row in rows]


def test_the_real_files_score_as_with_the_authors_evaluator(data, cli):
    given = ["import", data / "vqacl", "--benchmark", "vqacl", "--sources", data / "larger"]
    assert "Only 3 of the partition's 30 files" in cli(*given, "--out", "grouped").stderr
    cli(*given, "--out", "all", "--set", "images.keep_ungrouped=true")
    cli(*given, "--out", "g5", *(word for at in range(1, 5) for word in ("--set", f"groups.G{at}=")))
    for column, manifest in enumerate(map(cvb.load, ("all", "grouped", "g5"))):
        score = cvb.score(first_annotator(manifest), manifest)
        assert "accuracy:vqacl" in score.signature
        for task, expected in EXPECTED.items():
            assert (score.tasks[task]["questions"], score.tasks[task]["accuracy"]) == pytest.approx(expected[column])

    novel = cvb.score(first_annotator(cvb.load("grouped")), "grouped", novel_group="g5")
    assert novel.metrics["novel_accuracy"] == pytest.approx((88.048780 + 49.5) / 2)  # location is the first task


@pytest.fixture
def partition(miniature):
    Path("Partition_Q").mkdir()
    labels = [{"red": 1, "pink": 0.6}, {"red": 0.9, "pink": 0.3}, {}]
    records = [
        {"question_id": at, "img_id": "COCO_train2014_000000000001", "sent": "What color?", "label": label}
        for at, label in enumerate(labels)
    ]
    Path("Partition_Q/karpathy_train_q_color.json").write_text(json.dumps(records))
    return "Partition_Q"


def test_soft_labels_become_answers_with_the_same_scores(partition, miniature):
    manifest = cvb.import_manifest(partition, sources=miniature, settings={"images.keep_ungrouped": True})
    assert (manifest.name, list(manifest.tasks)) == ("vqacl-release", ["color"])
    assert manifest.table("train")["answer"].tolist() == ["red", "red"]
    assert manifest.image(manifest.table("train")["image_path"][0]).size == (96, 96)
    for answer, expected in (("red", 95), ("pink", 45)):
        records = [{"question_id": at, "answer": answer} for at in range(2)]
        assert cvb.score(records, manifest, split="train").metrics["accuracy"] == pytest.approx(expected)
    assert manifest.metadata["funnel"]["dropped"] == [{"step": "read", "reason": "question has no answer", "rows": 1}]


def test_the_map_may_lie_beside_the_partition_and_is_named_when_it_is_nowhere(partition, miniature, cli):
    Path("empty").mkdir()
    assert "lacks vqacl/ImgId_cate_map.json" in cli("import", partition, "--sources", "empty").stderr
    shutil.copy(miniature / "vqacl/ImgId_cate_map.json", partition)
    assert cli("import", partition, "--set", "images.keep_ungrouped=true").exit_code == 0
    assert "partition settles splits.val" in cli("import", partition, "--set", "splits.val=test").stderr
    assert "Google Drive" in cli("download", "vqacl").stderr
