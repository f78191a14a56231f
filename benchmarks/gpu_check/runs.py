"""Whole runs, through `train` and `predict`, in the precision of the default preset."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import torch

import reference_models
from benchmarks.gpu_check.interrupting import train_with_interruptions
from benchmarks.gpu_check.measuring import require
from reference_models.storage.json_files import read_lines

# Each of these is interrupted in the middle of every training loop, and between its stages.
_RESUMED = [("vlm", "der++"), ("univqa", "sgp"), ("siglip", "der++"), ("vlm", "agem"), ("siglip", "si")]
_UNBROKEN = [("vlm", "ewc"), ("vlm", "lwf"), ("vlm", "question-replay"), ("univqa", "real-kmeans")]
_LEAST_SHARE_ALIKE = 0.75  # of the predictions. A GPU's sums have no fixed order, and random weights give near ties.
_BATCHES_IN_THREADS = 100


def checks(workspace):
    for model, method in _RESUMED:
        yield f"{model}/{method}", partial(_continual, workspace, model, method, is_resumed=True)
    for model, method in _UNBROKEN:
        yield f"{model}/{method}", partial(_continual, workspace, model, method, is_resumed=False)
    yield "vlm/threads", partial(_collating_in_two_threads, workspace)
    yield "few-shot/meta-fsvqg", partial(_meta_training, workspace)
    yield "few-shot/vlm", partial(_prompted_vlm, workspace)


def _continual(workspace, model, method, table, is_resumed):
    with workspace.new_folder() as folder:
        run = folder / "run"
        train = partial(workspace.train, model, method, run)
        notes = []
        if is_resumed:
            places = train_with_interruptions(train, run, reference_models.METHODS[method])
            require("before stage 2" in places and len(places) >= 3, f"it was interrupted only at {places}")
            notes.append(f"resumed {len(places)} times")
        else:
            train()
        precision = json.loads((run / "run.json").read_text())["environment"]["precision"]
        if torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False):
            require(precision == "mixed bfloat16", f"the GPU has bfloat16, and the run computed in {precision}")
        return "; ".join([precision, *notes, _predict_again(run, run / "stage-2/predictions.jsonl")])


def _meta_training(workspace, table):
    """The tasks and the episodes are stacked, as many as fit."""
    settings = {"meta.epochs": 1, "meta.steps": 2, "adaptation.episodes": 2, "adaptation.steps": 2}
    if workspace.is_full_size:
        settings["features.backbone"] = workspace.resnet
    else:
        settings |= {
            "features.backbone": "grid",
            "features.image_size": 96,
            "features.cells": 4,
            "features.batch_size": 256,
        }
        settings |= {
            "model.hidden_size": 16,
            "model.length": 5,
            "model.min_count": 1,
            "meta.tasks": 2,
            "tasks.queries": 2,
        }
    settings |= workspace.changes
    with workspace.new_folder() as folder:
        run = folder / "run"
        train = partial(reference_models.train, "meta-fsvqg", workspace.episodes, run, settings=settings)
        require(train_with_interruptions(train, run), "it was never interrupted")
        return f"resumed; {_predict_again(run, run / 'predictions.jsonl')}"


def _prompted_vlm(workspace, table):
    settings = workspace.vlm_settings() | {"adaptation.episodes": 1} | workspace.changes
    with workspace.new_folder() as folder:
        run = folder / "run"
        reference_models.evaluate("vlm", workspace.episodes, run, settings=settings)
        return _predict_again(run, run / "predictions.jsonl")


def _predict_again(run, stored_file):
    """Require that `predict` repeats the stored predictions. Returns a note that says how many it does."""
    stored = _texts(stored_file)
    again = _texts(reference_models.predict(run))
    alike = sum(again.get(key) == text for key, text in stored.items())
    note = f"{alike} of {len(stored)} predicted alike"
    require(stored and alike >= _LEAST_SHARE_ALIKE * len(stored), note)
    return note


def _texts(file):
    """A file's answers or questions, by what they are for."""
    return {
        (line.get("episode"), line["task"], line["question_id"]): line.get("answer", line.get("question"))
        for line in read_lines(file)
    }


def _collating_in_two_threads(workspace, table):
    """A method collates while the prefetching thread does. A short run would seldom show that they collide."""

    def count_wrong_batches(method, stage, model):
        def token_ids(_):
            return stage.batch([shortest, longest], random.Random(0))["input_ids"].tolist()

        shortest = replace(stage.samples[0], question="why")
        longest = replace(stage.samples[0], question="why is it so")
        alone = token_ids(0)
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)  # so that the threads take turns as often as they can
        try:
            with ThreadPoolExecutor(2) as threads:
                return sum(ids != alone for ids in threads.map(token_ids, range(_BATCHES_IN_THREADS)))
        finally:
            sys.setswitchinterval(usual_interval)

    settings = {"training.steps": 1, "model.image_size": 64}
    wrong = workspace.after_first_task("vlm", "finetune", count_wrong_batches, settings)
    note = f"{wrong} of {_BATCHES_IN_THREADS} batches differ"
    require(wrong == 0, note)
    return note
