import json
from pathlib import Path

import numpy as np
import pytest

import benchmark_builder as cvb
from benchmark_builder.scoring.tokens.tokenising import tokenise


@pytest.fixture(scope="module")
def manifest(miniature, tmp_path_factory):
    return cvb.build("visual7w", sample=True, out=tmp_path_factory.mktemp("built") / "visual7w")


@pytest.fixture(scope="module")
def records(manifest):
    """Each query gets the question of some support row."""
    return [
        {
            "episode": episode.number,
            "question_id": row.question_id,
            "question": episode.support["question"][row.Index // 2],
        }
        for episode in manifest.episodes()
        for row in episode.query.itertuples()
    ]


def spaced(texts):
    return [" ".join(tokenise(text)) for text in texts]


def test_per_episode_and_then_averaged_as_by_pycocoevalcap(manifest, records, oracle, jsonl, cli):
    expected, of_when = [], []
    for episode in manifest.episodes():
        predicted = spaced(record["question"] for record in records if record["episode"] == episode.number)
        results = oracle(predicted, [[text] for text in spaced(episode.query["question"])])
        expected.append({name: 100 * whole for name, (whole, _) in results.items()})
        if "when" in episode.tasks:
            of_when.append(100 * results["cider"][1][episode.query["task"] == "when"].mean())
    result = json.loads(cli("score", jsonl("a.jsonl", records[::-1]), "--manifest", manifest.path, "--json").stdout)
    assert result["metrics"] == pytest.approx(
        {name: np.mean([one[name] for one in expected]) for name in expected[0]}, abs=1e-9
    )
    assert result["tasks"]["when"]["cider"] == pytest.approx(np.mean(of_when), abs=1e-9)
    assert all(low < result["metrics"][name] < high for name, (low, high) in result["intervals"].items())
    assert "|episodes:12|references:whole|" in result["signature"]


def test_a_subset_must_be_declared_and_shows_in_the_signature(manifest, records):
    some = [record for record in records if record["episode"] in (3, 7)]
    with pytest.raises(cvb.CvbError, match=r"200 predictions missing: .* in episode 0.*--subset"):
        cvb.score(some, manifest)
    result = cvb.score(some, manifest, subset=True)
    assert "|episodes:2-of-12-" in result.signature
    assert cvb.score([record | {"subset": True} for record in some], manifest) == result
    with pytest.raises(cvb.CvbError, match="1 prediction missing"):
        cvb.score(some[1:], manifest, subset=True)
    lenient = cvb.score(some, manifest, allow_missing=True)
    assert lenient.metrics["rouge_l"] == pytest.approx(result.metrics["rouge_l"] / 6)


def test_predictions_without_episodes_stand_for_all(manifest):
    rows = manifest.table("test")[["question_id", "question", "answer"]]
    metrics = cvb.score(rows.to_dict("records"), manifest).metrics
    assert [metrics[name] for name in ("bleu4", "meteor", "rouge_l")] == pytest.approx([100] * 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episode": 99}, "record 240: 1 prediction for no query of that episode"),
        ({"episode": None}, "record 240: there is no episode"),
        ({"episode": "first"}, "record 240: episode must be an episode's number"),
        ({"question": "another"}, "record 240: 1 conflicting prediction"),
    ],
)
def test_mistakes(manifest, records, change, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.score([*records, records[0] | change], manifest)


def test_a_users_references_are_one_corpus(jsonl, oracle, cli):
    references = [["What is the dog doing?", "What does the dog do?"], ["Is it red?"], ["Who is holding the kite?"]]
    predicted = ["what is the puppy doing ?", "", "Who holds a kite?"]
    table = jsonl("mine.jsonl", [{"question_id": at, "questions": texts} for at, texts in enumerate(references)])
    assert cli("import", table, "--kind", "asking").exit_code == 0
    result = cvb.score([{"question_id": at, "text": text} for at, text in enumerate(predicted)])
    expected = oracle(spaced(predicted), list(map(spaced, references)))
    assert result.metrics == pytest.approx({name: 100 * whole for name, (whole, _) in expected.items()}, abs=1e-9)
    assert result.notes == ["1 empty question."]


@pytest.mark.parametrize(
    ("name", "content"), [("words.txt", "Is\r\n\r\nit\r\n?"), ("a.json", '{"word2idx": {"is": 5, "it": 6, "?": 7}}')]
)
def test_references_as_published_and_cider_on_one_sentence(jsonl, name, content):
    cvb.import_manifest(
        jsonl("a.jsonl", [{"question_id": 1, "question": "Is it teal" + " it" * 30 + "?"}]), kind="asking"
    )
    Path(name).write_text(content)
    records = [{"question_id": 1, "question": "is it <unk>" + " it" * 16}]
    whole, published = cvb.score(records), cvb.score(records, references_as_published=name)
    assert whole.metrics["rouge_l"] < published.metrics["rouge_l"] == pytest.approx(100)
    assert "references:as-published" in published.signature
    assert "cider" not in whole.metrics
    assert "needs a corpus" in whole.notes[0]


def test_cider_of_plain_lists_is_that_of_the_episode(manifest, records):
    episode = next(manifest.episodes())
    own = [record for record in records if record["episode"] == episode.number]
    value = cvb.cider([record["question"] for record in own], episode.query["question"].tolist())
    assert value == pytest.approx(cvb.score(own, manifest, subset=True).metrics["cider"])
    with pytest.raises(TypeError, match="lists of texts"):
        cvb.cider("a.jsonl", "b.jsonl")
