"""SGP and LAMOL-m: what their language models learn from, by which loss, and how much they replay."""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import count, cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from reference_models import METHODS
from reference_models.continual.replay import language_model
from reference_models.continual.replay.language_model import ANS, EOS, QUE, SEP, ReplayLM
from reference_models.continual.replay.prompts import draw_prompts
from reference_models.continual.replay.srm import ReplayModel, ReplayRecord, read_records
from reference_models.devices.runtime import device, to_device
from reference_models.storage.checkpoints import save_tensors, trained_weights
from reference_models.training.plan import Plan
from tests.models.continual.toy import flat, make_tasks, visits

SMALL = {"replay.language_model": "", "replay.hidden_size": 4, "replay.layers": 1}
# An image has one, two or three regions, each of two features and a box.
FEATURES = SimpleNamespace(
    width=2, regions=lambda row: np.split(np.random.default_rng(row).random((1 + row % 3, 6), "f"), [2], 1)
)


def manifest_of(tasks, mask):
    """A sample's ground-truth graph has three items. `mask` marks those that are related to its question."""
    rows = pd.DataFrame(
        {
            "task": one.task,
            "question_id": one.question_id,
            "question": one.question,
            "answers": one.answers,
            "scene_graph": np.array(["sky", f"{one.task}{one.question_id}", "[OCR] exit"], object),
            "scene_graph_mask": np.array(mask),
        }
        for samples in tasks.values()
        for one in samples
    )

    def table(split, tasks, columns):
        assert split == "train"
        return rows.loc[rows["task"].isin(tasks), columns]

    return SimpleNamespace(name="toy", tasks=list(tasks), columns=lambda: list(rows), table=table)


def run(name, tasks, settings, mask=(0, 1, 0)):
    if name == "sgp":
        settings = settings | {"sgp.stored_prompts": 30}
    return visits(name, tasks, SMALL | settings, manifest=manifest_of(tasks, mask), features=FEATURES)


def first_generator(name, tasks, settings):
    """The untrained language model with the words of all the tasks, and the first stage."""
    stage = next(run(name, tasks, settings)).stage
    model = METHODS[name]().new_generator(stage).to(device())
    for number in range(1, len(tasks) + 1):
        model.extend_vocabulary(replace(stage, number=number))
    return model, stage


@pytest.fixture
def script(monkeypatch):
    """Replaces the language models' training by a random move, and their text by numbered questions, and notes both."""
    noted = SimpleNamespace(taught=[], trained=[], prompts=[], generating=[])
    numbers = count()

    def learn(model, samples, seed, path):
        noted.taught.append(list(samples))
        for weight in model.parameters():
            weight.data += torch.randn_like(weight)
        noted.trained.append(flat(model.gpt.transformer.h.parameters()))
        save_tensors(path, trained_weights(model))

    def generate(model, prompts, tokens, embedded=None, **search):
        noted.prompts += [model.text(row).replace(" ", "") for row in prompts.tolist()]
        noted.generating.append((len(noted.trained), flat(model.gpt.transformer.h.parameters())))
        if prompts[0, -1] == model.id(QUE):
            return [f"made {next(numbers)}{ANS}yes{EOS}" for _ in prompts]
        return [f"tree{SEP}sign [OCR] Stop, now{SEP}unfinished" for _ in prompts]

    monkeypatch.setattr(ReplayLM, "learn", learn)
    monkeypatch.setattr(ReplayLM, "generate", generate)
    return noted


def by_task(samples):
    return list(Counter(one.task for one in samples).values())


@pytest.mark.parametrize("name", ["sgp", "lamol-m"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [[], [14], [6, 6], [3, 3, 3]]), ({"replay.samples": 7}, [[], [7], [3, 3], [2, 2, 2]])],
)
def test_the_model_gets_its_ratio_of_each_earlier_task_and_the_generator_its_own_number(
    script, name, settings, expected
):
    """The ratio is 1.5, so each earlier task gets ⌈1.5 · size / earlier tasks⌉."""
    tasks = make_tasks(4, 9, 8, 5)
    replayed = [visit.replayed for visit in run(name, tasks, settings | {"replay.own_replay": 5})]
    assert list(map(by_task, replayed)) == expected
    for number, samples in enumerate(replayed):
        assert {one.task for one in samples} == set(list(tasks)[:number])
        assert all(one.question.startswith("made") and one.answers == ("yes",) for one in samples)
        assert all(one.feature_row is None and one.image_path is None and not one.fact for one in samples)
    for number, (task, taught) in enumerate(zip(tasks, script.taught, strict=False)):
        real = [one.question for one in taught if not one.question.startswith("made")]
        assert sorted(real) == [one.question for one in tasks[task]]
        assert by_task(one for one in taught if one.task != task) == [5] * number
    assert len(script.taught) >= 3
    assert all(weights.equal(script.trained[stages - 1]) for stages, weights in script.generating)


@pytest.mark.parametrize("prompts", ["sampled", "ground-truth"])
def test_sgps_prompts_are_a_tasks_start_token_and_its_related_items_and_nothing_else(script, prompts):
    tasks = make_tasks(3, 3, 3)
    *_, last = run("sgp", tasks, {"sgp.prompts": prompts, "replay.samples": 20, "replay.own_replay": 0})
    assert set(script.prompts) == {
        f"[task{number}]{task}{at}{marker}"
        for number, task in enumerate(["first", "second"])
        for at in range(3)
        for marker in (QUE, SEP)
    }
    assert by_task(last.replayed) == [10, 10]
    for sample in last.replayed:
        [prompt] = set(sample.graph) - {"tree", "sign [OCR] Stop, now"}
        assert (len(sample.graph), prompt[:-1], sample.ocr) == (3, sample.task, ("stop",))
    assert len({sample.graph.index("tree") for sample in last.replayed}) > 1


def test_ground_truth_prompts_are_all_related_items_of_random_samples_and_sampled_ones_are_single(script):
    settings = {"replay.samples": 4, "replay.own_replay": 0, "sgp.graph_replay": False}
    for prompts, items in (("sampled", 1), ("ground-truth", 2)):
        script.prompts.clear()
        _, second = run("sgp", make_tasks(40, 2), settings | {"sgp.prompts": prompts}, mask=(1, 1, 0))
        assert {len(prompt.split(SEP)) for prompt in script.prompts} == {items}
        assert [one.graph for one in second.replayed] == [()] * 4
    assert script.prompts[:4] != [f"[task0]sky{SEP}first{at}{QUE}" for at in range(4)]


def test_lamol_generates_more_than_it_needs_since_some_texts_are_malformed(script, monkeypatch):
    texts = cycle([f"why?{ANS}so{EOS}", "why?", f"how?{ANS}so{EOS}"])
    monkeypatch.setattr(ReplayLM, "generate", lambda _, prompts, *given, **search: [next(texts) for _ in prompts])
    _, second = run("lamol-m", make_tasks(2, 8), {"lamol.regions": 1})
    assert Counter(one.question for one in second.replayed) == {"why?": 6, "how?": 6}


def test_sgp_with_part_of_the_annotations_learns_and_prompts_from_that_part_alone(script):
    settings = {"sgp.annotations": 0.25, "replay.own_replay": 10}
    list(run("sgp", make_tasks(9, 9, 9), settings))
    first, second, *_ = script.taught
    assert (by_task(first), by_task(second)) == ([3], [3, 3])
    prompted = {prompt for prompt in script.prompts if "first" in prompt and prompt.endswith(QUE)}
    assert prompted == {f"[task0]{record.related[0]}{QUE}" for record in first}


def test_sgps_upper_bound_replays_real_questions_and_predicted_graphs_without_images(script):
    tasks = make_tasks(8, 8, 8)
    *_, last = run("sgp", tasks, {"sgp.stored_qa": True, "replay.ratio": 0.75})
    assert by_task(last.replayed) == [3, 3]
    assert set(last.replayed) < {
        replace(one, feature_row=None, image_path=None) for one in tasks["first"] + tasks["second"]
    }
    assert script.taught == script.prompts == []


@pytest.mark.parametrize(
    ("graph", "related"),
    [
        (("the table", "red cups", "red cup on a table", "cup"), ("red cups",)),
        (("cup", "table", "a cup", "the cups"), ("cup", "a cup")),
        (("sky", "is on the grass"), ("sky",)),
        ((), ()),
    ],
)
def test_a_predicted_graphs_related_items_share_most_words_with_question_and_answer(graph, related):
    tasks = make_tasks(1)
    tasks["first"] = [replace(tasks["first"][0], question="What colour is the Cup?", answers=("red",), graph=graph)]
    [record] = read_records(next(run("sgp", tasks, {"sgp.graphs": "predicted"})).stage, ["first"])
    assert (record.related, record.others) == (related, tuple(item for item in graph if item not in related))


def shares(task, related, size=2000):
    """How often each prompt is drawn from a task that has these related items."""
    records = [ReplayRecord(task, tuple(related), ("sky",), "why?", ("so",))]
    prompts = Counter(draw_prompts(records, [], size, random.Random(0)))
    assert prompts.total() == size
    return {prompt: times / size for prompt, times in prompts.items()}


def test_an_item_is_drawn_by_the_logarithm_of_its_count_plus_one():
    expected = {("cup",): 1 / 8, ("hat",): 2 / 8, ("dog",): 5 / 8}
    assert shares("object", ["cup"] + ["hat"] * 3 + ["dog"] * 31) == pytest.approx(expected, abs=0.03)


def test_logical_prompts_share_a_colour_a_material_or_a_shape_at_ten_to_five_to_one():
    items = [f"{attribute} {name}" for attribute in ("red", "metal", "round") for name in ("cup", "hat")]
    found = Counter()
    for (one, other), share in shares("logical", [*items, "cup", "hat"]).items():
        found[one.split()[0], other.split()[0]] += share
    expected = {("red", "red"): 10 / 16, ("metal", "metal"): 5 / 16, ("round", "round"): 1 / 16}
    assert found == pytest.approx(expected, abs=0.03)


def test_a_relation_prompt_is_two_phrases_about_one_object_and_not_both_about_sides():
    on, near, left, right = "cup on table", "hat near dog", "dog to the left of cup", "table to the right of cup"
    records = [ReplayRecord("relation", (on, near, left, right, "cup", "dog", "hat", "table"), (), "why?", ("so",))]
    pairs = {frozenset(prompt) for prompt in draw_prompts(records, [], 200, random.Random(0)) if len(prompt) == 2}
    assert pairs == set(map(frozenset, [(on, left), (on, right), (near, left)]))


def weighted_loss(model, predictions, marker_weight):
    """The weighted mean cross-entropy of pairs of logits and the id that came next."""
    markers = {model.id(marker) for marker in (SEP, QUE, ANS, "[OCR]")}
    weights = [marker_weight if target in markers else 1 for _, target in predictions]
    losses = [logits.logsumexp(0) - logits[target] for logits, target in predictions]
    return sum(weight * loss for weight, loss in zip(weights, losses, strict=True)) / sum(weights)


def predictions_after(marker_at, ids, logits):
    return [(logits[at], ids[at + 1]) for at in range(marker_at, len(ids) - 1)]


def unsettled(model):
    """The model with larger weights. A new one gives all tokens about the same loss, which would hide their weights."""
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 2
    return model.eval()


@pytest.mark.parametrize(
    ("settings", "graph_weight", "marker_weight"),
    [
        ({}, 0.25, 5),
        ({"replay.scene_weight": 2, "replay.marker_weight": 3}, 2, 3),
        ({"sgp.graph_replay": False}, 0, 5),
    ],
)
def test_sgps_loss_is_on_what_follows_the_prompt_plus_a_share_of_that_on_the_graph(
    settings, graph_weight, marker_weight
):
    model = unsettled(first_generator("sgp", make_tasks(2, 2), settings)[0])
    records = [
        ReplayRecord("first", ("first0", "sky"), ("[OCR] exit",), "first question 0", ("a",)),
        ReplayRecord("second", ("first1",), (), "question", ("b a",)),
    ]
    asking, graphs = [], []
    for text in ("[task0]first0[SEP]sky[que]first question 0[ans]a", "[task1]first1[que]question[ans]b a"):
        ids = model.ids(text + EOS)
        asking += predictions_after(ids.index(model.id(QUE)), ids, model.gpt(to_device(torch.tensor([ids]))).logits[0])
    for text in ("[task0]first0[SEP]sky[SEP][OCR] exit[SEP]", "[task1]first1[SEP]"):
        ids = model.ids(text + EOS)
        graphs += predictions_after(0, ids, model.gpt(to_device(torch.tensor([ids]))).logits[0])
    expected = weighted_loss(model, asking, marker_weight) + graph_weight * weighted_loss(model, graphs, marker_weight)
    torch.testing.assert_close(model.loss(to_device(model.collate(records, random.Random(0)))), expected)


def test_a_long_graph_keeps_its_related_items_and_a_random_part_of_the_others_in_order():
    model, _ = first_generator("sgp", make_tasks(4), {"sgp.graph_items": 3})
    record = ReplayRecord("first", ("sky",), ("first0", "first1", "first2"), "question", ("a", "b"))
    [(asking, _), (graphs, _)] = model.collate([record] * 30, random.Random(0))
    texts = {model.text(row).replace(" ", "").removesuffix(EOS) for row in [*asking.tolist(), *graphs.tolist()]}
    assert texts == {f"[task0]sky[que]question[ans]{answer}" for answer in "ab"} | {
        f"[task0]sky[SEP]first{one}[SEP]first{other}[SEP]" for one, other in ((0, 1), (0, 2), (1, 2))
    }


def test_sgp_drops_malformed_texts_and_cuts_a_graph_at_one_item_over_the_limit(monkeypatch):
    good = f"why?{ANS}so{EOS}"
    decoded = {
        "first0": (good, f"x{SEP}{QUE}{SEP}"),
        "first1": (good, f"x{SEP}{ANS}{SEP}"),
        "first2": (f"why?{ANS}so", f"x{SEP}"),
        "first3": (good, f" x {SEP}{SEP}y{SEP}{EOS}z{SEP}"),
        "sky": (good, f"v{SEP}w{SEP}x{SEP}y{SEP}z{SEP}"),
    }
    monkeypatch.setattr(ReplayModel, "_decode", lambda _, openings: [decoded[one[7:]] for one in openings])
    model, _ = first_generator("sgp", make_tasks(4), {"sgp.graph_items": 3})
    records = model.replay("first", [[item] for item in [*decoded, "sky"]], 2, 0, Path("replay.partial"))
    assert [(one.related, one.others) for one in records] == [(("first3",), ("x", "y")), (("sky",), ("v", "w", "x"))]


def test_lamols_loss_is_on_the_answer_on_the_whole_text_and_on_each_next_region():
    model, stage = first_generator("lamol-m", make_tasks(3), {"lamol.regions": 2})
    words = unsettled(model).gpt.get_input_embeddings().weight
    answering, asking, errors = [], [], []
    for sample in stage.samples:
        regions = to_device(torch.tensor([*np.hstack(FEATURES.regions(sample.feature_row)).tolist(), [0.0] * 6][:2]))
        ids = model.ids(f"{QUE}{sample.question}{ANS}{sample.answer}{EOS}")
        sequence = torch.cat([words[model.ids("[task0]")], model.read(regions), words[ids]])
        hidden = model.gpt.transformer(inputs_embeds=sequence[None]).last_hidden_state[0]
        errors.append(model.write(hidden[:2]) - regions)
        asking += predictions_after(0, ids, model.gpt.lm_head(hidden[3:]))
        answering += predictions_after(ids.index(model.id(ANS)), ids, model.gpt.lm_head(hidden[3:]))
    expected = weighted_loss(model, answering, 5) + weighted_loss(model, asking, 5)
    expected += 0.25 * torch.stack(errors).square().mean()
    torch.testing.assert_close(model.loss(to_device(model.collate(stage.samples, random.Random(0)))), expected)


def test_lamol_replays_the_regions_that_it_regresses_from_the_tasks_start_token(script):
    model, _ = first_generator("lamol-m", make_tasks(2, 2), {"lamol.regions": 3, "replay.batch_size": 2})
    sequence, regions = unsettled(model).gpt.get_input_embeddings().weight[model.ids("[task1]")], []
    for _ in range(3):
        regions.append(model.write(model.gpt.transformer(inputs_embeds=sequence[None]).last_hidden_state[0, -1]))
        sequence = torch.cat([sequence, model.read(regions[-1])[None]])
    samples = model.train().replay("second", 5)
    assert not model.training
    assert len(samples) == 5
    torch.testing.assert_close(model.collate(samples, random.Random(0)).regions[0], torch.stack(regions).cpu())
    for sample in samples:
        torch.testing.assert_close(torch.tensor(sample.regions), torch.stack(regions).cpu())


def test_the_language_model_learns_by_adamw_with_a_linear_decay_and_no_decay_on_biases():
    settings = {"replay.epochs": 3, "replay.least_batch": 4, "replay.lr": 0.01}
    model, stage = first_generator("sgp", make_tasks(6), settings)
    rates, norms, options = [], [], set()

    def note(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        norms.append(flat(one.grad for one in model.parameters()).norm().item())
        for group in optimizer.param_groups:
            options.update((one.ndim, group["weight_decay"], group["eps"]) for one in group["params"])

    with register_optimizer_step_pre_hook(note):
        unsettled(model).learn(read_records(stage, ["first"]), 0, Path("generator.safetensors"))
    updates = math.ceil(3 * 6 / 4)
    assert rates == pytest.approx([0.01 * (1 - update / updates) for update in range(updates)])
    assert max(norms) == pytest.approx(1, abs=1e-4)
    assert options == {(1, 0, 1e-4), (2, 0.01, 1e-4)}


def test_the_language_model_takes_1500_updates_an_epoch_and_warms_up_over_a_two_hundredth_of_one(monkeypatch):
    plans = []
    monkeypatch.setattr(language_model, "fit", lambda *given: plans.extend(one for one in given if type(one) is Plan))
    first_generator("sgp", make_tasks(1), {})[0].learn(range(30_000), 0, Path("generator.safetensors"))
    [plan] = plans
    assert (plan.batch_size, plan.updates) == (20, 15 * 1500)
    assert [plan.lr_factor(update) for update in (0, 2, 11_250)] == pytest.approx([1 / 7.5, 3 / 7.5, 0.5])
