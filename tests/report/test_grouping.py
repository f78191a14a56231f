"""Which runs share a table, a row or a curve, from runs that are made by hand."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.plots.curves import curves_table, groups_that_vary
from benchmark_builder.report.systems import groups
from benchmark_builder.report.systems.entries import Entry, Figure, Role
from benchmark_builder.report.systems.groups import Group, comparable_runs
from benchmark_builder.report.systems.labels import suggest_seeds_in_names, with_distinct_labels, with_seeds_of_names
from benchmark_builder.report.systems.runs import without_incomplete
from benchmark_builder.report.systems.scope import Scope
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Results, Row
from benchmark_builder.report.tables.side_by_side import headings, side_by_side
from benchmark_builder.runs.record import Code, Cost
from benchmark_builder.scoring.reading.options import Options
from tests.report.by_hand import references_of, run_of

APART = ["manifest", "fingerprint", "split", "tasks", "questions", "episodes", "accuracy", "references", "tokens"]


def tables(*runs, labels=()):
    return ["".join(run.label for run in group) for group in comparable_runs(runs, labels)]


@pytest.mark.parametrize("key", [*APART, "missing", "outputs", "skipped"])
@pytest.mark.parametrize("fold", ["", "P"])
def test_each_part_of_the_protocol_makes_a_table_of_its_own(key, fold):
    runs = [run_of(label, novel=fold, **{key: value}) for label, value in ["a1", "b2", "c1"]]
    assert tables(*runs) == ["ac", "b"]


@pytest.mark.parametrize("key", ["selection", "images", "columns", "unknown", "novel"])
def test_what_describes_a_system_or_its_fold_makes_no_other_table(key):
    assert tables(run_of("a", **{key: "1"}), run_of("b", order="yx", tested="yx", **{key: "2"})) == ["ab"]


def test_tables_have_the_same_tasks_and_not_just_as_many():
    assert tables(run_of("a", tested="x"), run_of("b", tested="y"), run_of("c", tested="xz")) == ["ac", "b"]
    runs = [run_of(label, order=order, tested="x") for label, order in zip("abc", ["xy", "xz", "zx"], strict=True)]
    assert tables(*runs) == ["a", "bc"]
    assert tables(run_of("d", order="", tested="x"), *runs, run_of("e", order="xyz", tested="x")) == ["de", "a", "bc"]


def test_labels_choose_among_all_tables_and_each_must_match():
    runs = [run_of("a"), run_of("b"), run_of("c", split="val"), run_of("d", split="train")]
    assert tables(*runs, labels=["a", "c"]) == ["a", "c"]
    with pytest.raises(cvb.CvbError, match="no run is called 'A'"):
        tables(*runs, labels=["a", "A"])


def test_blind_baselines_are_made_for_each_fold_and_order_and_devices_only_for_timed_runs(monkeypatch):
    calls = []

    def note_call(manifest, options, *arguments):
        calls.append((options.novel_group, options.accuracy, *arguments))
        return []

    monkeypatch.setattr(groups, "blind_entries", note_call)
    runs = [run_of(novel=fold, order=order) for fold, order in [("P", "xy"), ("P", "yx"), ("P", "xy"), ("Q", "")]]
    runs[0] = replace(runs[0], references=references_of(split="val"), episodes={1}, rows={2})
    groups.complete(runs, Options(accuracy="exact"), False, None)
    folds = [("P", ("x", "y")), ("P", ("y", "x")), ("Q", ())]
    assert calls == [(fold, "exact", "val", {1}, {2}, order, set()) for fold, order in folds]
    calls.clear()
    records = [{"cost": Cost(seconds), "environment": {"device": name}} for seconds, name in [(1, "A"), (0, "B")]]
    runs = [run_of(record=record) for record in [*records, {"cost": Cost(1)}]]
    assert groups.complete(runs, Options(), False, None).notes == ["Training was on A."]
    assert calls == [(None, None, "test", None, None, (), set())]


def episodic(run, **fields):
    return replace(run, references=references_of(queries=pd.DataFrame({"episode": [0, 0, 1, 2]})), **fields)


@pytest.mark.parametrize(
    ("run", "sentence", "short"),
    [
        (run_of(), "On the whole test split.", "test split"),
        (episodic(run_of(order="", tested="x")), "On the whole test split.", "test split"),
        (replace(run_of(), references=references_of(split="val")), "On the whole val split.", "val split"),
        (run_of(order="y"), "On a subset of the test split: only the tasks y.", "test split, only 1 task"),
        (episodic(run_of(tasks="x,y")), "of the test split: only the tasks x; y.", "test split, only 2 tasks"),
        (replace(run_of(), rows={0, 4}), "of the test split: 2 of 5 questions.", "test split, 2 of 5 questions"),
        (episodic(run_of(), episodes={1}), "of the test split: 1 of 3 episodes.", "test split, 1 of 3 episodes"),
        (run_of(skipped="2-ab"), "2 images, and saw a blank one for each.", "test split, 2 images skipped"),
    ],
)
def test_each_departure_from_the_whole_test_split_is_named(run, sentence, short):
    scope = Scope.of(run)
    assert scope.sentence().endswith(sentence)
    assert (scope.in_short(), scope.is_usual) == (short, short == "test split")


def labels(*runs):
    return [run.label for run in with_distinct_labels(runs)]


def plain(path, **fields):
    return run_of(Path(path).stem, path=path, **fields)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([plain("a-seed1.jsonl", seed="1"), plain("a_SEED=02.jsonl", seed="2")], "a a"),
        ([plain("a-seed1.jsonl", seed="1"), plain("a-seed21.jsonl", seed="2")], "a a-seed21"),
        ([plain("a-seed1.jsonl", seed="1"), plain("a-seed3.jsonl", seed="2")], "a a-seed3"),
        ([plain("a-xy.jsonl"), plain("a-yx.jsonl", order="yx")], "a a"),
        ([plain("a-xy.jsonl"), plain("a-yx.jsonl")], "a a-yx"),
        ([plain("a-xy.jsonl"), plain("a-test.jsonl", order="yx")], "a a-test"),
        ([plain("a-xy.jsonl"), plain("ayx.jsonl", order="yx")], "a ayx"),
        ([plain("a/xy/G1.jsonl", novel="G1"), plain("a/xy/G2.jsonl", novel="G2")], "a a"),
        ([plain("a-seed1.jsonl", seed="1"), plain("a.jsonl", seed="1")], "a-seed1 a"),
        ([plain("p/a-xy.jsonl"), plain("q/a-yx.jsonl", order="yx")], "p/a q/a"),
    ],
)
def test_plain_files_are_one_system_only_by_their_own_seed_order_and_fold(runs, expected):
    assert labels(*runs) == expected.split()


def test_a_name_gives_a_seed_only_to_a_plain_file_without_one():
    runs = [
        plain("seed1/a-Seed_2.jsonl"),
        plain("seed1.jsonl", seed="7"),
        plain("seed1/a.jsonl", record={}),
        plain("a"),
    ]
    assert [run.repetition.seed for run in with_seeds_of_names(runs)] == ["1,2", "7", None, None]


def test_runs_of_cvb_are_one_system_by_label_and_settings():
    def recorded(folder, rate, preset, label="a"):
        return run_of(label, path=f"{folder}/predictions.jsonl", record={"settings": {"r": rate}, "preset": preset})

    first = recorded("p", 1, "tiny")
    assert labels(first, recorded("q", 1, "tiny"), recorded("r", 1, "tiny", "b")) == ["a", "a", "b"]
    assert labels(first, recorded("q", 2, "paper")) == ["a (preset tiny)", "a (preset paper)"]
    assert labels(first, recorded("q", 2, "")) == ["a (r=1)", "a (r=2)"]
    assert labels(first, recorded("q", 2, "paper"), recorded("r", 3, "paper")) == ["a (r=1)", "a (r=2)", "a (r=3)"]
    other_method = run_of("a", path="q/predictions.jsonl", record={"settings": {"r": 1}, "method": "other"})
    assert labels(first, other_method) == ["a (p)", "a (q)"]


@pytest.mark.parametrize("protocol", [{"images": "shuffled"}, {"selection": "best"}, {"novel": "P"}, {"order": "yx"}])
def test_one_seed_may_have_a_control_another_selection_another_fold_and_another_order(protocol):
    first = run_of(record={}, seed="0")
    second = run_of(record={}, seed="0", **protocol)
    assert with_distinct_labels([first, second, replace(second, path=Path("copy"))]) == [first, second]


def test_only_an_incomplete_sequence_and_its_own_control_are_left_out():
    record = {"order": ["x", "y"]}
    kept = [
        run_of(record=record, path="whole/predictions.jsonl"),
        run_of(record=record, path="whole/predictions-mine-test-shuffled.jsonl"),
        run_of(record=record, order=""),
        run_of(order="x", path="cut/other.jsonl"),
    ]
    incomplete = [run_of(record=record, order="x", path="cut/predictions.jsonl"), run_of(tested="z")]
    control = run_of(record=record, path="cut/predictions-mine-test-shuffled.jsonl")
    runs, left_out = without_incomplete([*kept, *incomplete, control])
    assert runs == kept
    assert [run.path for run in left_out] == [run.path for run in incomplete]


def group_of(*runs, **references):
    return Group([replace(run, references=references_of(**references)) for run in runs], [], [])


def test_a_heading_names_just_what_tells_a_table_from_its_namesakes():
    assert headings([group_of(run_of(accuracy="vqa")), group_of(run_of(), name="theirs"), group_of(run_of())]) == [
        "mine (accuracy vqa)",
        "theirs",
        "mine (default protocol)",
    ]
    in_folders = [group_of(run_of(split=split), folder=folder) for split, folder in ["ap", "bp", "cq"]]
    assert headings(in_folders) == ["mine (split a)", "mine (split b)", "mine (split c)"]
    trained = [group_of(run_of(order=order, tested="x")) for order in ("yx", "xz")]
    assert headings(trained) == ["mine (trained on xy)", "mine (trained on xz)"]
    tested = [group_of(run_of(order="", tested=tasks)) for tasks in ("x", "yx")]
    assert headings(tested) == ["mine (tested on x)", "mine (tested on xy)"]


def test_side_by_side_each_figure_note_and_caution_stays_with_its_table():
    column = Column("metric", "cider", "CIDEr", "cider")

    def row(label, role, value, runs, best=()):
        return Row(label, role, {column: Figure(value)}, runs, best=frozenset(best))

    first = Results([column], [row("a", Role.METHOD, 1, 2, [column]), row("b", Role.BLIND, 2, 1)], ["All.", "Two."])
    second = Results([column], [row("a", Role.METHOD, 3, 3), row("b", Role.METHOD, 4, 1)], ["Two.", "All."], ["val"])
    third = Results([], [], ["All."])
    table = side_by_side([group_of(run_of(), name=name) for name in "pqr"], [first, second, third])
    assert [
        (row.role, {key.heading: figure.value for key, figure in row.cells.items()}, row.runs) for row in table.rows
    ] == [(Role.METHOD, {"p": 1, "q": 3}, 5), (Role.METHOD, {"q": 4}, 1), (Role.BLIND, {"p": 2}, 1)]
    assert [[key.heading for key in row.best] for row in table.rows] == [["p"], [], []]
    assert (table.notes[1:], table.cautions) == (["All.", "For p: Two.", "For q: Two."], ["q: val"])


def point(ratio, value=50, label="a", other=0, record=(), **fields):
    """A run for which the user has chosen `m.ratio`, and `m.other` unless that is 0."""
    overrides = ["m.ratio", "m.other"] if other else ["m.ratio"]
    usual = {"settings": {"m": {"ratio": ratio, "other": other}}, "overrides": overrides}
    return run_of(label, value, usual | dict(record), **fields)


def curves(*runs, keeps_all=False, entries=()):
    table = curves_table(Group(list(runs), list(entries), []), "m.ratio", [], keeps_all)
    return {row.label: {column.name: figure.value for column, figure in row.cells.items()} for row in table.rows}


@pytest.mark.parametrize(
    "record",
    [
        {"method": "mas"},
        {"model": "siglip"},
        {"preset": "paper"},
        {"code": {"method": Code(sha256="1")}},
        {"settings": {"m": {"ratio": 3, "other": 0}, "precision": "half"}},
        {"settings": {"m": {"ratio": 3, "other": 1}}, "overrides": ["m.other", "m.ratio"]},
        {"settings": {"m": {"ratio": 3, "other": 1}}, "overrides": None},
        {"settings": {"m": {"other": 0}}},
    ],
)
def test_a_run_that_differs_in_more_than_the_setting_is_not_on_the_curve(record):
    runs = [point(10, 20), point(3, 90, "b", record=record), point(2, 10)]
    result = curves(*runs, keeps_all=True)
    assert result == {"a": {"2": 10, "10": 20}, "b": {"": 90}}
    assert list(result["a"]) == ["2", "10"]


def test_a_point_is_the_mean_of_its_orders_and_has_each_seed_once():
    first = point(1, 10, seed="0")
    renamed = replace(first, label="a m.ratio=1", path=Path("elsewhere/predictions.jsonl"))
    runs = [first, renamed, point(1, 30, seed="1"), point(1, 60, seed="0", order="yx")]
    runs += [point(2, 70, seed="0", order="yx"), point(2, 80, seed="0")]
    assert curves(*runs) == {"a": {"1": 40, "2": 75}}


@pytest.mark.parametrize(
    "points",
    [
        "1,xy, 2,yx,",
        "1,xy, 1,yx, 2,xy,",
        "1,xy, 2,xy, 3,xy, 3,yx,",
        "1,xy,P 1,xy,Q 2,xy,P",
        "1,xy,P 1,yx,P 1,yx,Q 2,xy,P 2,yx,Q",
    ],
)
def test_every_point_has_the_same_orders_in_the_same_folds(points):
    fields = [text.split(",") for text in points.split()]
    with pytest.raises(cvb.CvbError, match="do not compare"):
        curves(*(point(int(ratio), order=order, novel=fold) for ratio, order, fold in fields))


def test_a_control_at_one_point_leaves_the_curve_whole():
    runs = [point(1, 10, novel="P"), point(2, 20, novel="P"), point(1, 5, novel="P", order="", images="shuffled")]
    assert curves(*runs) == {"P novel: a": {"1": 10, "2": 20}, "P novel: a (shuffled images)": {"1": 5}}


def test_beside_the_curves_stand_usual_methods_plain_files_and_blind_baselines():
    def method(name, value, overrides, settings=None):
        return run_of(name, value, {"method": name, "overrides": overrides, "settings": settings or {}})

    runs = [point(1, 10), point(2, 20), run_of("file", 30), run_of("other file", 35)]
    runs.append(method("everywhere", 40, ["n.size"], {"n": {"size": 1}}))
    runs.append(method("unrecorded", 50, None, {"n": {"size": 1}}))
    runs.append(method("ablation", 60, ["m.other", "n.size"], {"m": {"other": 1}, "n": {"size": 1}}))
    entries = [Entry(role, role, {"average_accuracy": 5}) for role in (Role.METHOD, Role.BLIND)]
    assert list(curves(*runs, entries=entries)) == ["a", "file", "other file", "everywhere", "unrecorded", "blind"]


def test_two_curves_never_share_a_name_and_each_keeps_its_own_points():
    runs = [point(ratio, 10 * other + ratio, f"z, {ratio}", other) for other in (2, 1) for ratio in (1, 2)]
    runs += [point(ratio, ratio, str(ratio), record={"method": "mas"}) for ratio in (2, 1)]
    assert curves(*runs) == {
        "mas": {"1": 1, "2": 2},
        "z (m.other=1)": {"1": 11, "2": 12},
        "z (m.other=2)": {"1": 21, "2": 22},
    }
    runs = [point(ratio, ratio, f"a {name}{ratio}", record={"model": name}) for name in "pq" for ratio in (1, 2)]
    assert list(curves(*runs)) == ["a (a p1)", "a (a q1)"]


def test_a_curve_never_joins_two_tables():
    varying = group_of(point(1), point(2), run_of("b"))
    constant = [group_of(point(ratio), point(ratio)) for ratio in (3, 4)]
    assert groups_that_vary([constant[0], varying], "m.ratio") == [varying]
    with pytest.raises(cvb.CvbError, match="Vary it in a sweep"):
        groups_that_vary(constant, "m.ratio")


@pytest.mark.parametrize("names", [("accuracy", "average_accuracy"), ("bleu4", "cider")])
def test_a_curve_is_of_the_main_metric(names):
    runs = [point(ratio, metrics={names[0]: 0, names[1]: ratio}) for ratio in (1, 2)]
    assert curves(*runs) == {"a": {"1": 1, "2": 2}}


def test_a_setting_outside_any_section_has_a_curve_too():
    group = group_of(*(run_of(record={"settings": {"size": size}}) for size in (1, 2)))
    assert groups_that_vary([group], "size") == [group]


def test_seeds_in_names_are_suggested_only_where_they_would_join_rows(caplog):
    caplog.set_level("INFO", "benchmark_builder")
    suggest_seeds_in_names([plain("a-seed1.jsonl"), plain("b-seed2.jsonl")])
    assert caplog.messages == []
