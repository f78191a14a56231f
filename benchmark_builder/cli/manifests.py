"""`cvb list` and `cvb verify`, and the summary of a new manifest."""

import click

import benchmark_builder as cvb
from benchmark_builder.cli.printing import print_table

_SPLITS = ("train", "val", "test")

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace another manifest that is in the way.")


def _pairs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """Return the texts of a repeated KEY=VALUE option as a dictionary."""
    values: dict[str, str] = {}
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not {parameter.metavar}.")
        key, value = pair.split("=", 1)
        values[key.strip()] = value.strip()
    return values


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
    metadata = manifest.metadata
    split_sizes = _split_sizes(manifest)
    total = sum(split_sizes)

    funnel = metadata["funnel"]
    read = [("read", source, rows) for source, rows in funnel["read"].items()]
    dropped = [(drop["step"], drop["reason"], -drop["rows"]) for drop in funnel["dropped"]]
    print_table(["Step", "", "Questions"], [*read, *dropped, ("kept", "", total)], text_columns=2)

    task_rows: list[list[object]] = []
    for task in metadata["tasks"]:
        sizes = [task["rows"][split] for split in _SPLITS]
        task_rows.append([task["name"], task["letter"], *sizes])
    task_rows.append(["total", "", *split_sizes])
    print_table(["Task", "", *_SPLITS], task_rows, text_columns=2)

    statistics = metadata["statistics"]
    kept_by_plain_rule = statistics.get("plain_rule")
    if kept_by_plain_rule:
        gain = total - kept_by_plain_rule
        click.echo(f"Giving every shared image to training would keep {kept_by_plain_rule:,}; the gain is {gain:,}.")
    if "episodes" in statistics:
        click.echo("Episodes: {test:,} for testing, {val:,} for validation.".format_map(statistics["episodes"]))
    click.echo(f"Wrote {manifest.name} to {manifest.path}, fingerprint {manifest.fingerprint[:16]}")


def _split_sizes(manifest: "cvb.Manifest") -> list[int]:
    """Return the number of rows in each split, summed over the tasks."""
    tasks = manifest.metadata["tasks"]
    return [sum(task["rows"][split] for task in tasks) for split in _SPLITS]


@click.command("list")
@click.argument("folder", default="manifests")
def list_(folder: str) -> None:
    """Show the manifests in FOLDER, by default manifests/, and what can be built or fetched."""
    from benchmark_builder.builds.building import BENCHMARKS
    from benchmark_builder.exchange.releases.converting import DOWNLOADABLE

    rows: list[list[object]] = []
    for manifest in cvb.list_manifests(folder):
        fingerprint = manifest.fingerprint[:16]
        sizes = _split_sizes(manifest)
        rows.append([manifest.path, manifest.kind, manifest.origin, fingerprint, len(manifest.tasks), *sizes])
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
        if check.problem:
            verdict = "FAILED" if check.failed else "finding"
            click.echo(f"{verdict:8}{check.claim}: {check.problem}")
        else:
            click.echo(f"{'ok':8}{check.claim}")
    if any(check.failed for check in checks):
        raise cvb.CvbError(f"{manifest} is not valid. Build or fetch it again.")
