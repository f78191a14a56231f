"""`cvb score`, `compare` and `report`."""

import json
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.manifests import column_option
from benchmark_builder.cli.printing import print_table

_OPTIONS = [
    click.option(
        "--manifest", metavar="DIR", help="[default: a run's own, else the one under manifests/ with these ids]"
    ),
    click.option("--split", type=click.Choice(["train", "val", "test"]), help="[default: a run's own, else test]"),
    click.option(
        "--accuracy",
        type=click.Choice(["textvqa", "vqa", "vqacl", "exact"], case_sensitive=False),
        help="How answers are normalised.  [default: vqacl on VQACL, else textvqa]",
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


@click.command()
@click.argument("predictions", nargs=-1)
@_scoring_options
@click.option("--by", metavar="COLUMN", multiple=True, help="Break the score down by this column of the manifest.")
@click.option("--details", metavar="FILE", help="Write a row for each prediction, as .parquet, .csv or .jsonl.")
@_json_option
def score(predictions: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score predictions with the official metrics.

    PREDICTIONS are JSON Lines, JSON, CSV, TSV, xlsx or Parquet files, or - for standard input. They have question_id
    and answer, and trained_on for a sequence of tasks; or episode, question_id and question. The files of GQA, LLaVA,
    lmms-eval, VLMEvalKit and COCO are read as they are.
    """
    if not predictions and not options["pattern"]:
        raise click.UsageError("Give PREDICTIONS, or --pattern.")
    result = cvb.score(predictions, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        _print(result)


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="A B | A... vs B...")
@_scoring_options
@_json_option
def compare(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Test whether two systems differ.

    A and B are predictions files, or run folders, on one manifest. With --pattern they are folders. For several seeds
    or orders of each, give two folders of runs, two quoted globs, or all the runs with the word vs between the sides.
    """
    if len(runs) != 2 and (runs.count("vs") != 1 or "vs" in (runs[0], runs[-1])):
        raise click.UsageError("Give A and B; or for several runs of each, A1 A2 ... vs B1 B2 ...")
    a, b = (runs[:1], runs[1:]) if len(runs) == 2 else (runs[: runs.index("vs")], runs[runs.index("vs") + 1 :])
    result = cvb.compare([[run] for run in a], [[run] for run in b], **options)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
        return
    rows = [
        (
            name,
            *map(_cell, (result.a.metrics[name], result.b.metrics[name], one["difference"], one["interval"])),
            f"{one['p']:.3f}",
        )
        for name, one in result.metrics.items()
        if name in result.a.shown_metrics
    ]
    sides = (f"{name.upper()}, {len(its)} runs" if len(its) > 1 else name.upper() for name, its in result.runs.items())
    print_table(["Metric", *sides, "B - A", "95% interval", "p"], rows)
    click.echo("\n".join(dict.fromkeys([result.a.signature, result.b.signature])))


@click.command()
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="With .md, .csv or .tex, only the results table.",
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
@click.option("--label", "labels", multiple=True, help="Only the runs with this label, in which * stands for any text.")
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


def _print(result: "cvb.Score") -> None:
    if result.order and result.matrix:
        stages = list(zip(result.order, result.matrix, strict=True))
        if result.untrained:
            stages.insert(0, ("no training", result.untrained))
        rows = ([task, *map(_figure, row)] for task, row in stages)
        print_table(["After", *result.order], rows)
    if len(result.tasks) > 1:
        columns = next(iter(result.tasks.values()))
        rows = ([task, *map(_cell, row.values())] for task, row in result.tasks.items())
        print_table(["After the last, on" if result.order else "Task", *columns], rows)
    for column, slices in (result.by or {}).items():
        names = list(dict.fromkeys(name for figures in slices.values() for name in figures))
        print_table(
            [column, *names], ([value, *(_cell(its.get(name)) for name in names)] for value, its in slices.items())
        )
    shown = result.shown_metrics
    metrics = [(name, _figure(value), _interval(result.intervals.get(name))) for name, value in shown.items()]
    print_table(["Metric", "Value", "95% interval"], metrics)
    click.echo(result.signature)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int) else _figure(value) if isinstance(value, float) else _interval(value)


def _figure(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{bounds[0]:.2f} to {bounds[1]:.2f}"
