"""`cvb score`."""

import json
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.printing import print_table


@click.command()
@click.argument("predictions", nargs=-1, required=True)
@click.option("--manifest", metavar="DIR", help="[default: the one under manifests/ that holds these ids]")
@click.option("--split", type=click.Choice(["train", "val", "test"]), help="[default: the one that holds these ids]")
@click.option("--order", metavar="TASKS", help="The task order, such as oarlks, with one file per stage.")
@click.option(
    "--accuracy",
    type=click.Choice(["textvqa", "vqa", "exact"], case_sensitive=False),
    default="textvqa",
    show_default=True,
    help="How answers are normalised.",
)
@click.option("--allow-missing", is_flag=True, help="Score missing predictions as wrong.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, unrounded.")
def score(predictions: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score predictions with the official metrics.

    PREDICTIONS are JSON Lines, JSON, CSV, TSV or Parquet files with question_id and answer, and trained_on for a
    sequence of tasks. GQA submissions and LLaVA's answers are read as they are.
    """
    result = cvb.score(predictions, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        _print(result)


def _print(result: "cvb.Score") -> None:
    if result.order and result.matrix:
        rows = ([task, *map(_figure, row)] for task, row in zip(result.order, result.matrix, strict=True))
        print_table(["After", *result.order], rows)
    tasks = [
        (task, row["questions"], _figure(row["accuracy"]), _interval(row["interval"]))
        for task, row in result.tasks.items()
    ]
    if len(tasks) > 1:
        print_table(["Task", "Questions", "Final accuracy" if result.order else "Accuracy", "95% interval"], tasks)
    metrics = [(name, _figure(value), _interval(result.intervals.get(name))) for name, value in result.metrics.items()]
    print_table(["Metric", "Value", "95% interval"], metrics)
    click.echo(result.signature)


def _figure(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{bounds[0]:.2f} to {bounds[1]:.2f}"
