"""`cvb features`, `train`, `predict` and `sweep`."""

from typing import Any

import click

import benchmark_builder as cvb
import reference_models

_preset = click.option(
    "--preset",
    type=click.Choice(["paper", "small", "tiny"]),
    default="paper",
    show_default=True,
    help="small is pretrained but fit for a CPU; tiny downloads nothing.",
)
_set = click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Changes one of the preset's settings.")
_sources = click.option("--sources", metavar="DIR", help="Where the photos are.  [default: where the build found them]")
_skip = click.option(
    "--skip-missing", is_flag=True, help="Give a missing or unreadable photo no regions, and record it."
)

_address = click.option("--address", metavar="HOST:PORT", help="Of a Ray cluster.  [default: a local instance]")


def _settings(pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.", param_hint="--set")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}


@click.command()
@click.argument("manifest")
@_preset
@_set
@click.option("--from", "own", metavar="DIR", help="Your own region features and predicted graphs.")
@_sources
@_skip
@click.option("--workers", type=click.IntRange(1), help="Share the photos out among this many Ray workers.")
@_address
def features(manifest: str, pairs: tuple[str, ...], workers: int | None, address: str | None, **options: Any) -> None:
    """Extract what the reference models see of a manifest's photos. An interrupted run resumes."""
    options["cluster"] = cvb.Cluster(workers, address) if workers or address else None
    click.echo(f"Wrote {reference_models.extract_features(manifest, settings=_settings(pairs), **options)}")


@click.command()
@click.argument("method")
@click.option("--manifest", metavar="DIR", required=True)
@click.option("--out", metavar="DIR", required=True, help="The run's folder. Running again resumes.")
@_preset
@click.option("--order", metavar="TASKS", help="Such as oarlks.  [default: the manifest's]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--label", help="Its name in reports.  [default: the method, with any settings changed]")
@_set
@_sources
@_skip
def train(method: str, pairs: tuple[str, ...], **options: Any) -> None:
    """Train a reference model, and score its predictions.

    For CLOVE and VQACL, METHOD is sgp, finetune, ewc, mas, lamol-m, vqg-replay, real-rnd, real-kmeans or offline. For
    few-shot VQG it is meta-fsvqg, meta-fsvqg-noss, selfsup-fsvqg, iq, c3vqg, iqan or meta-iqan.
    """
    click.echo(reference_models.train(method, settings=_settings(pairs), **options))


@click.command()
@click.argument("run")
@click.option("--manifest", metavar="DIR", help="[default: the run's]")
@click.option("--split", type=click.Choice(["train", "val", "test"]), default="test", show_default=True)
@click.option("--stage", type=click.IntRange(1), help="The checkpoint after this many stages.  [default: the last]")
@click.option("--shuffle-images", is_flag=True, help="A control: give each question another question's image.")
@click.option("--out", metavar="FILE", help="[default: in the run's folder]")
@_set
@_sources
@_skip
def predict(run: str, pairs: tuple[str, ...], **options: Any) -> None:
    """Run a checkpoint on another split or manifest; a few-shot one also with other adaptation settings."""
    click.echo(f"Wrote {reference_models.predict(run, settings=_settings(pairs), **options)}")


@click.command()
@click.argument("file")
@click.option("--out", metavar="DIR", help="Where the runs and their table go.  [default: runs/NAME]")
@_address
@_sources
@_skip
def sweep(file: str, **options: Any) -> None:
    """Run a grid of methods, orders, seeds and settings on Ray, and print its table. Running again resumes.

    FILE is TOML, or names one for the papers: clove-table, clove-ablations, vqg-table.
    """
    click.echo(reference_models.sweep(file, **options).read_text(encoding="utf-8"))
