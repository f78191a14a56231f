"""`cvb build`, `cvb new` and `cvb propose`."""

import shlex
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.manifests import overwrite_option, print_summary, set_option
from benchmark_builder.cli.printing import print_table


@click.command()
@click.argument("name")
@click.option("--sources", metavar="DIR", help="Your folder of source data. Without it, cvb downloads into its own.")
@click.option("--sample", is_flag=True, help="Use generated miniature sources.")
@click.option("--out", metavar="DIR", help="Where the manifest goes.  [default: manifests/NAME]")
@click.option("--seed", type=int, help="Replaces the recipe's seed.")
@click.option("--tasks", metavar="LIST", help="Only these tasks: letters (oarls), or names with commas.")
@click.option("--recipe", metavar="FILE", help="A TOML file of changes to the recipe.")
@set_option
@click.option("--skip-missing", is_flag=True, help="Drop and record images that are missing or unreadable.")
@click.option("--workers", type=click.IntRange(1), help="Classify images on this many Ray workers.")
@click.option("--address", metavar="HOST:PORT", help="The Ray cluster for --workers.  [default: a local instance]")
@overwrite_option
def build(
    name: str, settings: dict[str, str], skip_missing: bool, workers: int | None, address: str | None, **options: Any
) -> None:
    """Build a benchmark's manifest from its sources.

    NAME is clove-scene, clove-function, vqacl, vqg23, vqg16, visual7w, ucit, mllm-cl or coin, or your own recipe,
    FILE.toml. The paths in your recipe start from its folder, or from --sources. `cvb new TABLE` writes a first recipe.

    NAME may also be a manifest.json, a manifest's folder or a run's folder. cvb then builds that manifest again, and
    says whether the fingerprint is the same. The original stays as it is.
    """
    if skip_missing:
        settings = settings | {"images.skip_missing": "true"}
    cluster = cvb.Cluster(workers, address) if workers or address else None
    print_summary(cvb.build(name, settings=settings, cluster=cluster, **options))


@click.command()
@click.argument("table")
@click.option("--out", metavar="FILE.toml", help="Where the recipe goes.  [default: beside the table]")
@click.option("--overwrite", is_flag=True, help="Replace a file that is in the way.")
def new(table: str, out: str | None, overwrite: bool) -> None:
    """Write a commented recipe for your own table of questions."""
    recipe = cvb.new_recipe(table, out, overwrite=overwrite)
    click.echo(f"Wrote {recipe}. Read its comments, and then run: cvb build {shlex.quote(str(recipe))}")


@click.command()
@click.option("--sources", metavar="DIR", help="Your folder of source data. Without it, cvb downloads into its own.")
@click.option("--sample", is_flag=True, help="Use generated miniature sources.")
@click.option("--recipe", metavar="FILE", help="A TOML file of changes to the vqg23 recipe.")
@click.option("--top", type=click.IntRange(1), default=50, show_default=True, help="How many answers to list.")
@click.option("--out", metavar="FILE", help="Also write them as a CSV table for categories.changes.")
@click.option("--overwrite", is_flag=True, help="Replace the file that --out names.")
def propose(**options: Any) -> None:
    """Propose VQG-23 categories for frequent answers that have none."""
    proposals = cvb.propose_categories(**options)
    rows = [
        (row.answer, row.category, row.example, row.questions, f"{row.confidence:.2f}")
        for row in proposals.itertuples()
    ]
    print_table(["Answer", "Category", "Example", "Questions", "Confidence"], rows, text_columns=3)
