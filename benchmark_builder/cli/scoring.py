"""`cvb score`, `compare` and `report`."""

import json
from collections.abc import Mapping
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.manifests import column_option
from benchmark_builder.cli.printing import print_table
from benchmark_builder.report.tables.formats import TABLE_FORMATS
from benchmark_builder.scoring.rules import RULES
from benchmark_builder.tables.formats import FORMATS_HELP

_OPTIONS = [
    click.option(
        "--manifest", metavar="DIR", help="[default: a run's own, else the one under manifests/ with these ids]"
    ),
    click.option(
        "--split",
        type=click.Choice(["train", "val", "test"]),
        help="A run made on another split needs the file of `cvb predict --split`.  [default: a run's own, else test]",
    ),
    click.option(
        "--accuracy",
        metavar="[TASK=]RULE",
        multiple=True,
        help=f"The rule that scores answers, of all tasks or of one; repeatable. It is one of {', '.join(RULES)}; or "
        "your own, as file.py:RULE.  [default: the manifest's]",
    ),
    click.option("--novel-group", metavar="GROUP", help="VQACL: the group left out of training, such as G5."),
    click.option(
        "--order", metavar="TASKS", help="The task order, such as oarlks, of the files or the pattern's stages."
    ),
    click.option("--pattern", help="Of one file per task and stage, such as 'results/{task}/after-{stage}.jsonl'."),
    click.option(
        "--first-stage",
        type=click.IntRange(0, 1),
        help="The pattern's number for the stage of the first task. With 1, stage 0 is the untrained model.",
    ),
    column_option,
    click.option(
        "--clean/--no-clean",
        default=None,
        help="Remove reasoning, tags and special tokens from the outputs, or keep them.  [default: refuse them]",
    ),
    click.option("--ignore-unknown", is_flag=True, help="Drop and count the predictions whose ids the split lacks."),
    click.option("--allow-missing", is_flag=True, help="Score missing and null predictions as wrong."),
    click.option("--subset", is_flag=True, help="Score only the questions, or the episodes, that have predictions."),
    click.option("--tasks", metavar="TASKS", help="Score only these, as letters or names."),
    click.option(
        "--tokens",
        type=click.Choice(["paper", "coco", "characters"], case_sensitive=False),
        help="VQG: the paper's tokens; pycocoevalcap's, which lack punctuation; or the characters of scripts without "
        "spaces, such as Chinese.  [default: paper]",
    ),
    click.option(
        "--references-as-published",
        metavar="VOCABULARY",
        help="VQG: cut references to 19 tokens and this vocabulary, as the authors did.",
    ),
]
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, unrounded.")


def _scoring_options(command: Any) -> Any:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command(epilog=FORMATS_HELP)
@click.argument("predictions", nargs=-1)
@_scoring_options
@click.option("--by", metavar="COLUMN", multiple=True, help="Break the score down by this column of the manifest.")
@click.option("--details", metavar="FILE", help="Write a row for each prediction, as .parquet, .csv or .jsonl.")
@_json_option
def score(predictions: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score predictions with the official metrics.

    PREDICTIONS are tables, or - for standard input. They have question_id and answer, and trained_on for a sequence of
    tasks; or episode, question_id and question. The files of GQA, LLaVA, lmms-eval, VLMEvalKit and COCO are read as
    they are.
    """
    if not predictions and not options["pattern"]:
        raise click.UsageError("Give PREDICTIONS, or --pattern.")
    result = cvb.score(predictions, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        _print(result)


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="A B | A... vs B... | RUNS...")
@click.option(
    "--label", "labels", multiple=True, help="Give it twice: the label of A's runs, and of B's. * stands for any text."
)
@_scoring_options
@_json_option
def compare(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Test whether two systems differ.

    A and B are predictions files, or run folders, on one manifest. With --pattern they are folders. For several seeds
    or orders of each, give two folders of runs, two quoted globs, or all the runs with the word vs between the sides.
    Or give a sweep's folder, and choose the sides by label: cvb compare runs/sweep --label finetune --label ewc
    """
    if options["labels"] and "vs" not in runs:
        result = cvb.compare([[run] for run in runs], **options)
    else:
        runs_a, runs_b = _two_sides(runs)
        result = cvb.compare([[run] for run in runs_a], [[run] for run in runs_b], **options)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        _print_comparison(result)


@click.command()
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help=f"With one of {', '.join(TABLE_FORMATS)}, only the results table.",
)
@click.option("--sources", metavar="DIR", help="Where the images are.  [default: where the build found them]")
@click.option("--figures", metavar="DIR", help="Also write each plot there, as PDF and PNG.")
@click.option(
    "--per",
    type=click.Choice(["task", "order", "order-metric", "none"], case_sensitive=False),
    help="The table's first columns.  [default: order if there are several, else task]",
)
@click.option(
    "--metrics",
    metavar="LIST",
    help="The table's metrics, or all; and any of stored, training, parameters.  [default: all, but fewer in LaTeX]",
)
@click.option("--over", metavar="SETTING", help="A column for each value of this setting, and curves with --figures.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    help="Only the runs with this label, in which * stands for any text. Repeat it to give the rows' order.",
)
@click.option("--layout", metavar="FILE", help="A TOML file that renames, reorders and hides rows and columns.")
@click.option(
    "--seeds-in-names", is_flag=True, help="Take files whose paths differ only as seed1 and seed2 do for seeds."
)
@click.option("--published", is_flag=True, help="Add the figures of the benchmark's paper, marked as published.")
@click.option("--published-table", metavar="FILE", help="Add the published figures of this table.")
@_scoring_options
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Write an HTML report on manifests and runs, or a table and figures for a paper.

    A path is a manifest, a run's folder, a predictions file, or a folder of those. With --pattern, each folder is
    one system. In a table, runs on different questions get columns of their own.
    """
    click.echo(f"Wrote {cvb.write_report(paths, **options)}")


def _two_sides(runs: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the runs of side A and the runs of side B, from the arguments `A B` or `A... vs B...`."""
    if len(runs) == 2:
        return runs[:1], runs[1:]
    if runs.count("vs") != 1 or "vs" in (runs[0], runs[-1]):
        raise click.UsageError(
            "Give A and B; or for several runs of each, A1 A2 ... vs B1 B2 ...; or a folder and --label A --label B."
        )
    position = runs.index("vs")
    return runs[:position], runs[position + 1 :]


def _print_comparison(result: "cvb.Comparison") -> None:
    rows: list[list[object]] = []
    for name, test in result.metrics.items():
        if name in result.a.shown_metrics:
            values = (result.a.metrics[name], result.b.metrics[name], test["difference"], test["interval"])
            cells = [_cell(value) for value in values]
            rows.append([name, *cells, f"{test['p']:.3f}"])
    side_headings: list[str] = []
    for side, runs in result.runs.items():
        heading = side.upper()
        if len(runs) > 1:
            heading += f", {len(runs)} runs"
        side_headings.append(heading)
    print_table(["Metric", *side_headings, "B - A", "95% interval", "p"], rows)
    for side, name in result.names.items():
        click.echo(f"{side.upper()}: {name}")
    click.echo(result.a.signature)
    if result.b.signature != result.a.signature:
        click.echo(result.b.signature)


def _print(result: "cvb.Score") -> None:
    """Print a score's tables, by stage, by task, by slice and by metric, and then its signature."""
    if result.order and result.matrix:
        stages = list(zip(result.order, result.matrix, strict=True))
        if result.untrained:
            stages.insert(0, ("no training", result.untrained))
        stage_rows = [[task, *map(_figure, scores)] for task, scores in stages]
        print_table(["After", *result.order], stage_rows)
    if len(result.tasks) > 1:
        heading = "After the last, on" if result.order else "Task"
        columns = next(iter(result.tasks.values()))
        task_rows = [[task, *map(_cell, figures.values())] for task, figures in result.tasks.items()]
        headings = [heading, *columns]
        if len(set(result.rules.values())) > 1:
            headings.append("rule")
            for task, row in zip(result.tasks, task_rows, strict=True):
                row.append(result.rules[task])
        print_table(headings, task_rows)
    for column, slices in (result.by or {}).items():
        _print_slices(column, slices)
    shown = result.shown_metrics
    metric_rows = [(name, _figure(value), _interval(result.intervals.get(name))) for name, value in shown.items()]
    print_table(["Metric", "Value", "95% interval"], metric_rows)
    click.echo(result.signature)


def _print_slices(column: str, slices: Mapping[str, Mapping[str, Any]]) -> None:
    """Print a row for each value of the manifest's `column`. `slices` maps each value to its figures by name."""
    names = list(dict.fromkeys(name for figures in slices.values() for name in figures))
    rows: list[list[object]] = []
    for value, figures in slices.items():
        cells = [_cell(figures.get(name)) for name in names]
        rows.append([value, *cells])
    print_table([column, *names], rows)


def _cell(value: Any) -> Any:
    """Return a count, a figure or an interval as a table's cell. `print_table` formats a count itself."""
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return _figure(value)
    return _interval(value)


def _figure(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{bounds[0]:.2f} to {bounds[1]:.2f}"
