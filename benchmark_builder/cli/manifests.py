"""`cvb list` and `cvb verify`, and the summary of a new manifest."""

import click

import benchmark_builder as cvb
from benchmark_builder.cli.printing import print_table

_SPLITS = ("train", "val", "test")

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace another manifest that is in the way.")


def _pairs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not {parameter.metavar}.")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}


set_option = click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="One change to the recipe."
)
column_option = click.option(
    "--column",
    "columns",
    metavar="OURS=THEIRS",
    multiple=True,
    callback=_pairs,
    help="The file's name for one of cvb's columns, as in answer=final.",
)


def print_summary(manifest: "cvb.Manifest") -> None:
    """Print the rows read, the rows dropped by reason, the rows per task and split, and the fingerprint."""
    funnel, tasks = manifest.metadata["funnel"], manifest.metadata["tasks"]
    totals = [sum(task["rows"][split] for task in tasks) for split in _SPLITS]
    read = [("read", source, rows) for source, rows in funnel["read"].items()]
    dropped = [(drop["step"], drop["reason"], -drop["rows"]) for drop in funnel["dropped"]]
    print_table(["Step", "", "Questions"], [*read, *dropped, ("kept", "", sum(totals))], text_columns=2)
    sizes = [(task["name"], task["letter"], *(task["rows"][split] for split in _SPLITS)) for task in tasks]
    print_table(["Task", "", *_SPLITS], [*sizes, ("total", "", *totals)], text_columns=2)
    statistics = manifest.metadata["statistics"]
    if plain := statistics.get("plain_rule"):
        click.echo(f"Giving every shared image to training would keep {plain:,}; the gain is {sum(totals) - plain:,}.")
    if "episodes" in statistics:
        click.echo("Episodes: {test:,} for testing, {val:,} for validation.".format_map(statistics["episodes"]))
    click.echo(f"Wrote {manifest.name} to {manifest.path}, fingerprint {manifest.fingerprint[:16]}")


@click.command("list")
@click.argument("folder", default="manifests")
def list_(folder: str) -> None:
    """Show the manifests in FOLDER, by default manifests/, and what can be built or fetched."""
    from benchmark_builder.builds.building import BENCHMARKS
    from benchmark_builder.exchange.releases.converting import DOWNLOADABLE

    rows = [
        (
            *(one.path, one.kind, one.origin, one.fingerprint[:16], len(one.tasks)),
            *(sum(task["rows"][split] for task in one.metadata["tasks"]) for split in _SPLITS),
        )
        for one in cvb.list_manifests(folder)
    ]
    if rows:
        print_table(["Manifest", "Kind", "Origin", "Fingerprint", "Tasks", *_SPLITS], rows, text_columns=4)
    else:
        click.echo(f"There is no manifest in {folder}.")
    click.echo(f"`cvb build` makes: {', '.join(BENCHMARKS)}")
    click.echo(f"`cvb download` fetches the authors' release of: {', '.join(DOWNLOADABLE)}")


@click.command()
@click.argument("manifest")
def verify(manifest: str) -> None:
    """Check a manifest's checksums, fingerprint and invariants."""
    checks = cvb.verify(manifest)
    for check in checks:
        verdict = "FAILED" if check.failed else "finding" if check.problem else "ok"
        click.echo(f"{verdict:8}{check.claim}" + (f": {check.problem}" if check.problem else ""))
    if any(check.failed for check in checks):
        raise cvb.CvbError(f"{manifest} is not valid. Build or fetch it again.")
