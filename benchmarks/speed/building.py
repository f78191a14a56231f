"""Builds beside merely loading their sources, and topping up from ten times the questions."""

import sys
from functools import partial

import benchmark_builder as cvb
from benchmark_builder.sources.folder import Sources
from benchmarks.speed.measuring import CVB, faster, in_turn, run, share

# It ends without freeing what it loaded, which would take it seconds more.
_LOAD = """
import json, os, sys
loaded = {path: json.load(open(path)) for path in sys.argv[1:]}
def questions(path, content):
    if "question_answers" in path:
        return sum(len(image["qas"]) for image in content)
    if "TextVQA_0" in path or "OpenEnded" in path:
        return len(content.get("data") or content["questions"])
    return len(content) if "questions" in os.path.basename(path) else 0
print(sum(questions(*item) for item in loaded.items()), flush=True)
os._exit(0)
"""


def _build(name, sources, out, *options):
    return run(*CVB, "build", name, "--sources", sources, "--out", out, "--overwrite", *options)


def beside_json_load(folders):
    for name, options, target in (("clove-function", ["--tasks", "oarls"], 5), ("vqg23", [], 4)):
        build = partial(_build, name, folders.sources, folders.work / name, *options)
        build()
        metadata, sources = cvb.load(folders.work / name).metadata, Sources.at(folders.sources)
        files = [sources.find(path) for path in metadata["sources"] if "/" in path]
        ours, peer = in_turn(build, partial(run, sys.executable, "-c", _LOAD, *files), 2)
        assert sum(metadata["funnel"]["read"].values()) == int(peer.output)
        yield faster(f"`cvb build {name}`", ours.seconds, peer.seconds, target)
        yield share("its memory", ours.gigabytes, peer.gigabytes, "GB", 0.3)


def growth(folders):
    """The logical task, asked to be larger than the balanced questions allow, with one unbalanced file and with all."""
    gqa = sorted((folders.sources / "gqa").rglob("*.json"))
    unbalanced = [path for path in gqa if path.name.startswith("train_all_questions")]
    if len(unbalanced) < 2:
        print("Skipping top-up-growth: the sources have no train_all_questions files.", file=sys.stderr)
        return
    results = []
    for count in (1, len(unbalanced)):
        (linked := folders.work / f"top-up-{count}" / "gqa").mkdir(parents=True, exist_ok=True)
        for path in [path for path in gqa if "_all_" not in path.name] + unbalanced[:count]:
            (linked / path.name).unlink(missing_ok=True)
            (linked / path.name).symlink_to(path)
        options = ["--tasks", "l", "--set", "sizes.train=60000", "--set", "sizes.test=1000"]
        results.append(_build("clove-function", linked.parent, folders.work / "topped-up", *options))
        read = cvb.load(folders.work / "topped-up").metadata["funnel"]["read"]["GQA, unbalanced"]
    one, every = results
    yield share(f"Topping up from {read / 1e6:.0f} million, beside one file", every.seconds, one.seconds, "s", count)
    yield share("its memory", every.gigabytes, one.gigabytes, "GB", 1.1)
