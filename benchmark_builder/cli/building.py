"""`cvb build` and `cvb audit`."""

from pathlib import Path
from typing import Any

import click

import benchmark_builder as cvb
from benchmark_builder.cli.manifests import print_summary


def _settings(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}


@click.command()
@click.argument("name")
@click.option("--sources", metavar="DIR", help="Your folder of source data. Without it, cvb downloads into its own.")
@click.option("--sample", is_flag=True, help="Use generated miniature sources.")
@click.option("--out", metavar="DIR", help="Where the manifest goes.  [default: manifests/NAME]")
@click.option("--seed", type=int, help="Replaces the recipe's seed.")
@click.option("--tasks", metavar="LIST", help="Only these tasks: letters (oarls), or names with commas.")
@click.option("--recipe", metavar="FILE", help="A TOML file of changes to the recipe.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, callback=_settings, help="One change.")
@click.option("--skip-missing", is_flag=True, help="Drop and record photos that are missing or unreadable.")
def build(name: str, settings: dict[str, str], skip_missing: bool, **options: Any) -> None:
    """Build a benchmark's manifest from its sources.

    NAME is clove-scene or clove-function.
    """
    skipping = {"photos.skip_missing": "true"} if skip_missing else {}
    print_summary(cvb.build(name, settings=settings | skipping, **options))


@click.command()
@click.argument("manifest")
@click.option("--out", metavar="FILE", type=Path, default="audit.html", show_default=True)
@click.option("--sources", metavar="DIR", help="Where the photos are.  [default: where the build found them]")
@click.option("--photos", type=click.IntRange(1), default=100, show_default=True, help="Per scene.")
@click.option("--seed", type=int, default=0, show_default=True)
def audit(manifest: str, out: Path, **options: Any) -> None:
    """Write a sheet of each scene's photos for a person to check."""
    click.echo(f"Wrote {cvb.audit(manifest, out, **options)}")
