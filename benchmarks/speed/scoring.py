"""`cvb score` beside pycocoevalcap, and on ten times the episodes."""

import json
import random
import sys
from functools import partial

import msgspec

import benchmark_builder as cvb
from benchmarks.speed.measuring import CVB, faster, in_turn, run, share

# It gets its texts ready tokenised, and starts Java once.
_PEER = """
import json, sys
from tests.oracle import Oracle
oracle = Oracle()
scores = [oracle(asked, [[one] for one in references]) for asked, references in json.load(open(sys.argv[1]))]
print(json.dumps({name: 100 * sum(one[name][0] for one in scores) / len(scores) for name in scores[0]}))
"""


def _predictions(folders, runs):
    """Another question of the category, with one word put in: few predictions repeat, and hardly a pair does."""
    out, rng = folders.work / f"episodes-{runs}", random.Random(0)
    manifest = cvb.build("vqg23", sources=folders.sources, out=out, settings={"episodes.runs": runs}, overwrite=True)
    test = manifest.table("test", columns=["task", "question_id", "question"])
    pools = {task: [question.split() for question in rows] for task, rows in test.groupby("task")["question"]}
    words = [word.rstrip("?") for question in test["question"][::7] for word in question.split()[2:]]
    queries = manifest.table("episodes").query("role == 'query'").merge(test)

    def varied(task):
        question = list(rng.choice(pools[task]))
        question.insert(rng.randrange(len(question)), rng.choice(words))
        return " ".join(question)

    queries["asked"] = list(map(varied, queries["task"].tolist()))
    with (path := folders.work / f"predictions-{runs}.jsonl").open("wb") as file:
        for episode, key, asked in zip(
            *(queries[name].tolist() for name in ("episode", "question_id", "asked")), strict=True
        ):
            file.write(msgspec.json.encode({"episode": episode, "question_id": key, "question": asked}) + b"\n")
    return partial(run, *CVB, "score", path, "--manifest", out, "--json"), queries


def beside_pycocoevalcap(folders):
    score, queries = _predictions(folders, 10)
    episodes = [
        [[" ".join(cvb.tokenise(text)) for text in rows[name]] for name in ("asked", "question")]
        for _, rows in queries.groupby("episode")
    ]
    (path := folders.work / "tokenised.json").write_text(json.dumps(episodes))
    score()  # warms the cache
    ours, peer = score(), run(sys.executable, "-c", _PEER, path)
    theirs = json.loads(peer.output.splitlines()[-1])
    assert all(abs(value - theirs[name]) < 1e-7 for name, value in json.loads(ours.output)["metrics"].items())
    work = f"`cvb score`, {len(episodes):,} episodes, {queries['asked'].nunique() / len(queries):.0%} distinct"
    yield faster(work, min(ours, score()).seconds, peer.seconds, 50)


def start_up(folders):
    ours, peer = in_turn(partial(run, *CVB, "score", "--help"), partial(run, sys.executable, "-c", "import pandas"), 5)
    yield faster("`cvb score --help`", ours.seconds, peer.seconds, 1)


def growth(folders):
    usual, tenfold = (_predictions(folders, runs)[0] for runs in (10, 100))
    usual, tenfold = min(usual(), usual()), tenfold()
    yield share("Scoring ten times the episodes", tenfold.seconds, usual.seconds, "s", 10)
    yield share("its memory", tenfold.gigabytes, usual.gigabytes, "GB", 10)
