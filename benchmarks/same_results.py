"""Show whether two versions of cvb train, predict, report and export the same, to the last bit.

Usage: same_results.py OUT.json [--against OLD.json] [--keep FOLDER]

Trained weights depend on the processor and the libraries, so make both files on one machine. The script uses only the
public API, and downloads nothing.
"""

import argparse
import contextlib
import hashlib
import json
import logging
import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from threadpoolctl import threadpool_limits

import benchmark_builder as cvb
import reference_models

SEED = 1

# Dropout is on, so that a change in the seeding shows.
CONTINUAL_SETTINGS = {"training.steps": 12, "training.batch_size": 8, "memory.share": 0.5}
MODEL_SETTINGS = {
    "univqa": {"training.lr": 0.02, "model.hidden_size": 16, "model.dropout": 0.1},
    "siglip": {"training.lr": 0.02, "model.hidden_size": 16},
    "vlm": {"training.steps": 4, "model.lora_dropout": 0.1, "model.max_new_tokens": 3},
}
REPLAY_SETTINGS = {"replay.epochs": 12, "replay.least_batch": 4, "replay.own_replay": 8, "replay.qa_tokens": 12}
METHOD_SETTINGS = {
    "ewc": {"penalty.samples": 4},
    "mas": {"penalty.samples": 4},
    "sgp": REPLAY_SETTINGS | {"sgp.graph_tokens": 12, "sgp.beams": 2, "sgp.no_repeat": 2},
    "lamol-m": REPLAY_SETTINGS,
    "vqg-replay": {"vqg.epochs": 4},
}
# The other methods fit UniVQA.
MODEL_OF_METHOD = {"ridge": "siglip", "o-lora": "vlm", "reg-lora": "vlm", "moe-lora": "vlm", "routed-lora": "vlm"}

NETWORK_SETTINGS = {
    "model.hidden_size": 16,
    "model.dropout": 0.1,
    "tasks.queries": 2,
    "meta.steps": 10,
    "meta.tasks": 2,
    "pretraining.epochs": 2,
    "adaptation.steps": 12,
    "adaptation.lr": 0.05,
}
FEW_SHOT_SETTINGS = {  # The other methods have NETWORK_SETTINGS.
    "selfsup-fsvqg": NETWORK_SETTINGS | {"pretraining.epochs": 0.1, "adaptation.steps": 4},
    "nearest": {},
    "vlm": {"model.shots": 1, "model.max_new_tokens": 3},
}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def hash_tensors(folder):
    """Hash the values of all tensors in a folder. Neither the tensors' names nor the files' names count."""
    hashes = []
    for file in folder.glob("*.safetensors"):
        for tensor in load_file(file).values():
            layout = f"{tensor.dtype} {list(tensor.shape)}".encode()
            values = tensor.flatten().view(torch.uint8).numpy().tobytes()
            hashes.append(sha256(layout + values))
    return sha256(" ".join(sorted(hashes)).encode())


def describe_run(run, score):
    """Return a run's metrics, and the hashes of its predictions, its tensors and its replayed samples."""
    results = {"predictions": sha256((run / "predictions.jsonl").read_bytes()), "metrics": score.metrics}
    for folder in sorted({file.parent for file in run.rglob("*.safetensors")}):
        results[f"tensors of {folder.name}"] = hash_tensors(folder)
    for file in sorted(run.glob("*/replayed.jsonl")):
        results[f"replayed in {file.parent.name}"] = sha256(file.read_bytes())
    return results


def train(label, method, manifest, **options):
    print(f"{manifest.name}: {label}", file=sys.stderr)
    run = Path("runs", manifest.name, label)
    score = reference_models.train(method, manifest, run, preset="tiny", seed=SEED, label=label, **options)
    return describe_run(run, score)


def train_continual(method, model, manifest):
    settings = CONTINUAL_SETTINGS | MODEL_SETTINGS.get(model, {}) | METHOD_SETTINGS.get(method, {})
    return train(f"{method} on {model}", method, manifest, model=model, settings=settings)


def is_few_shot(method):
    return issubclass(reference_models.METHODS[method], reference_models.QuestionGenerator)


def continual_runs(manifest):
    """Train by every continual method, and fine-tune every model."""
    methods = [method for method in reference_models.METHODS if not is_few_shot(method)]
    pairs = {(method, MODEL_OF_METHOD.get(method, "univqa")) for method in methods}
    pairs |= {("finetune", model) for model in reference_models.MODELS}
    return {f"{method} on {model}": train_continual(method, model, manifest) for method, model in sorted(pairs)}


def few_shot_runs(manifest):
    results = {}
    for method in sorted(filter(is_few_shot, reference_models.METHODS)):
        settings = FEW_SHOT_SETTINGS.get(method, NETWORK_SETTINGS) | {"adaptation.episodes": 2}
        results[method] = train(method, method, manifest, settings=settings)
    return results


def shuffled_control(manifest, label):
    predictions = reference_models.predict(Path("runs", manifest.name, label), shuffle_images=True)
    return sha256(predictions.read_bytes())


def reports(manifest, metrics):
    """Hash the tables of a manifest's runs. `metrics` must leave out the training time."""
    results = {}
    for suffix in ("tex", "md", "csv"):
        out = Path("reports", f"{manifest.name}.{suffix}")
        cvb.write_report(Path("runs", manifest.name), out, per="task", metrics=metrics)
        results[suffix] = sha256(out.read_bytes())
    return results


def lmms_eval_results(hooks_file):
    """Use an exported task as lmms-eval does. Its Python file has pasted source, whose text may change freely."""
    hooks = runpy.run_path(str(hooks_file))
    results = []
    for line in hooks_file.with_suffix(".jsonl").read_text(encoding="utf-8").splitlines():
        question = json.loads(line)
        target = hooks["doc_to_target"](question)
        results.append(question | {"image": Path(question["image"]).name})
        results.append(hooks["doc_to_text"](question))
        results += [sha256(image.tobytes()) for image in hooks["doc_to_visual"](question)]
        results += [hooks["process_results"](question, [answer]) for answer in (f"The {target.upper()}.", "no")]
    return results


def hash_exported_file(file):
    """Hash what a file means, without the folders of this machine."""
    if file.suffix == ".py":
        text = json.dumps(lmms_eval_results(file))
    elif file.suffix == ".npy":  # A pickle's bytes depend on which of its equal strings were one object.
        text = json.dumps(np.load(file, allow_pickle=True).tolist())
    else:
        text = file.read_text(encoding="utf-8")
    return sha256(text.replace(str(Path.cwd()), "").encode())


def exports(answering, asking):
    folder = Path("exports")
    cvb.export(answering, "llava", folder / "llava.jsonl")
    cvb.export(answering, "llava", folder / "llava-train.json", split="train")
    cvb.export(asking, "llava", folder / "llava-few-shot.jsonl", limit=2)
    cvb.export(answering, "lmms-eval", folder / "lmms-eval")
    cvb.export(answering, "clove", folder / "clove")
    # The task's questions have absolute paths, so `lmms_eval_results` covers them.
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.match("lmms-eval/*.jsonl"))
    return {file.relative_to(folder).as_posix(): hash_exported_file(file) for file in files}


def all_results():
    """Build, train, report and export in the working folder."""
    sizes = {"sizes.train": 12, "sizes.val": 2, "sizes.test": 6}
    clove = cvb.build("clove-function", sample=True, tasks="oks", settings=sizes)
    vqacl = cvb.build("vqacl", sample=True, tasks="nc")
    visual7w = cvb.build("visual7w", sample=True, settings={"episodes.shots": 2, "episodes.queries": 3})
    return {
        "fingerprints": {manifest.name: manifest.fingerprint for manifest in (clove, vqacl, visual7w)},
        "continual": continual_runs(clove),
        "continual by group": train_continual("real-rnd", "siglip", vqacl),
        "few-shot": few_shot_runs(visual7w),
        "shuffled": {
            "continual": shuffled_control(clove, "finetune on siglip"),
            "few-shot": shuffled_control(visual7w, "nearest"),
        },
        "reports": {
            "continual": reports(clove, "average_accuracy,forgetting,backward_transfer,stored,parameters"),
            "few-shot": reports(visual7w, "bleu4,meteor,rouge_l,cider"),
        },
        "exports": exports(clove, visual7w),
    }


def flatten(results, prefix=""):
    """Return the values of nested dictionaries under names such as `few-shot / iq / predictions`."""
    values = {}
    for name, value in results.items():
        if isinstance(value, dict):
            values |= flatten(value, f"{prefix}{name} / ")
        else:
            values[prefix + name] = value
    return values


def differences(old, new):
    """Return a line for each value that differs, or that only one side has."""
    lines = []
    for name in sorted(old.keys() | new.keys()):
        old_value = old.get(name, "absent")
        new_value = new.get(name, "absent")
        if old_value != new_value:
            lines.append(f"{name}: was {old_value}, is {new_value}")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("--against", type=Path, help="an earlier file; any difference gives the exit status 1")
    parser.add_argument("--keep", type=Path, help="a new folder in which the runs, reports and exports stay")
    arguments = parser.parse_args()
    old = None
    if arguments.against:
        if arguments.against.resolve() == arguments.out.resolve():
            parser.error("The output would replace the file of --against.")
        old = json.loads(arguments.against.read_text())
    if arguments.keep:
        if arguments.keep.exists():
            parser.error(f"{arguments.keep} exists, and its runs would not be trained again.")
        arguments.keep.mkdir(parents=True)

    print(f"Running the code in {Path(cvb.__file__).parents[1]}.", file=sys.stderr)
    logging.getLogger("benchmark_builder").setLevel(logging.ERROR)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A GPU does not repeat its results to the last bit.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(arguments.keep or scratch), threadpool_limits(1):
        new = flatten(all_results())
    arguments.out.write_text(json.dumps(new, indent=2) + "\n")

    if old is not None:
        lines = differences(old, new)
        for line in lines:
            print(line)
        print(f"{len(lines)} of {len(old.keys() | new.keys())} values differ.")
        if lines:
            sys.exit(1)


if __name__ == "__main__":
    main()
