"""`cvb score`, `compare` and `report`."""

import json
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.manifests import column_option
from benchmark_builder.cli.printing import print_table

_OPTIONS = [
    click.option("--manifest", metavar="DIR", help="[default: the one under manifests/ that holds these ids]"),
    click.option("--split", type=click.Choice(["train", "val", "test"]), help="[default: the one with these ids]"),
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
    column_option,
    click.option("--clean", is_flag=True, help="Remove reasoning, tags and special tokens from the outputs."),
    click.option("--ignore-unknown", is_flag=True, help="Drop and count the predictions whose ids the split lacks."),
    click.option("--allow-missing", is_flag=True, help="Score missing predictions as wrong."),
    click.option("--subset", is_flag=True, help="Score only the questions, or the episodes, that have predictions."),
    click.option("--tasks", metavar="TASKS", help="Score only these, as letters or names."),
    click.option(
        "--tokens",
        type=click.Choice(["paper", "coco"], case_sensitive=False),
        help="VQG: the paper's tokens, or pycocoevalcap's, which lack punctuation.  [default: paper]",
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
@click.argument("a")
@click.argument("b")
@_scoring_options
@_json_option
def compare(a: str, b: str, as_json: bool, **options: Any) -> None:
    """Test whether two systems differ, by a paired bootstrap.

    A and B are predictions files, or run folders, on one manifest. With --pattern they are folders.
    """
    from benchmark_builder.scoring.result import shown_metrics

    result = cvb.compare(a, b, **options)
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
        if name in shown_metrics(result.a)
    ]
    print_table(["Metric", "A", "B", "B - A", "95% interval", "p"], rows)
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
@_scoring_options
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Write an HTML report on manifests and runs.

    A path is a manifest, a run's folder, a predictions file, or a folder of those. With --pattern, each folder is
    one system.
    """
    click.echo(f"Wrote {cvb.write_report(paths, **options)}")


def _print(result: "cvb.Score") -> None:
    from benchmark_builder.scoring.result import shown_metrics

    if result.order and result.matrix:
        rows = ([task, *map(_figure, row)] for task, row in zip(result.order, result.matrix, strict=True))
        print_table(["After", *result.order], rows)
    if len(result.tasks) > 1:
        columns = next(iter(result.tasks.values()))
        rows = ([task, *map(_cell, row.values())] for task, row in result.tasks.items())
        print_table(["After the last, on" if result.order else "Task", *columns], rows)
    shown = shown_metrics(result)
    metrics = [(name, _figure(value), _interval(result.intervals.get(name))) for name, value in shown.items()]
    print_table(["Metric", "Value", "95% interval"], metrics)
    click.echo(result.signature)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int) else _figure(value) if isinstance(value, float) else _interval(value)


def _figure(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{bounds[0]:.2f} to {bounds[1]:.2f}"
