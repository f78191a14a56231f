"""`write_report`: the HTML page on manifests and runs or its results table alone, and the plots as files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark_builder import __version__
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.console import log, progress
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.core.folders import PathLike
from benchmark_builder.manifest.output_paths import check_output
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.report.pages import sections
from benchmark_builder.report.pages.page import write_page
from benchmark_builder.report.plots import figures as plots
from benchmark_builder.report.plots.curves import curves_table, groups_that_vary
from benchmark_builder.report.systems.entries import COSTS
from benchmark_builder.report.systems.groups import Group, comparable_runs, complete, signature_of
from benchmark_builder.report.systems.inputs import find_inputs
from benchmark_builder.report.systems.labels import suggest_seeds_in_names, with_seeds_of_names
from benchmark_builder.report.systems.left_out import announce, notes_on
from benchmark_builder.report.systems.local_paths import without_folders
from benchmark_builder.report.systems.runs import Run, read_runs, without_incomplete
from benchmark_builder.report.tables.cells import label_of, printed
from benchmark_builder.report.tables.columns import choose_columns, chosen_metrics, under_headings
from benchmark_builder.report.tables.formats import TABLE_FORMATS
from benchmark_builder.report.tables.results import Results, results_table
from benchmark_builder.report.tables.side_by_side import headings, side_by_side
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.patterns import matching_files
from benchmark_builder.tables.table import plain_name

# A page has no room for these beside the tasks, so by default LaTeX leaves them out.
_SECONDARY = re.compile(r"_transfer$|^learning_|_incremental_|^six_task_")


def write_report(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    manifest: PathLike | Manifest | None = None,
    sources: PathLike | None = None,
    split: str | None = None,
    figures: PathLike | None = None,
    per: str | None = None,
    metrics: str | Sequence[str] | None = None,
    over: str | None = None,
    labels: str | Sequence[str] = (),
    seeds_in_names: bool = False,
    published: bool = False,
    published_table: PathLike | None = None,
    **options: Any,
) -> Path:
    """Write one HTML page that works offline; or if `out` ends in .md, .csv or .tex, the results table alone.

    A path is a manifest, a run's folder, a predictions file, or a folder of those. `manifest` is the runs' manifest,
    where they do not name it. The `options` are those of `score`; with a `pattern`, each folder is one system.

    `figures` is a folder for each plot as PDF and PNG. The table has a column `per` "task", "order",
    "order-metric" or "none", and then the `metrics`; or with `over`, a column for each value of that setting. Runs on
    different questions get columns of their own. `labels` keeps only the runs with these labels, in which `*` stands
    for any text. `published` adds the figures of the benchmark's paper, and `published_table` those of a file.

    A run's seed is the one that it records. With `seeds_in_names`, files whose paths differ only as `seed1` and `seed2`
    do are seeds too.
    """
    out = Path(out).expanduser()
    if (suffix := out.suffix.lower()) not in (".html", ".htm", *TABLE_FORMATS):
        raise CvbError(f"--out must end in .html, {', '.join(TABLE_FORMATS)}, and {out} does not.")
    if over and (per or published or published_table):
        raise CvbError("--over makes a column for each value of a setting. It takes no --per and no published figures.")
    given, chosen = [paths] if isinstance(paths, str | os.PathLike) else paths, Options(**options)
    own_table = None if published_table is None else Path(published_table).expanduser()
    folders, files, left_out = find_inputs((Path(path).expanduser() for path in given), bool(chosen.pattern))
    manifests = [load(folder, sources=sources) for folder in folders]
    runs = read_runs(files, None if manifest is None else load(manifest), manifests, split, chosen)
    inputs = [
        *files,
        *folders,
        *(run.references.manifest.path for run in runs),
        own_table,
        chosen.references_as_published,
    ]
    if chosen.pattern:
        inputs += [file for folder in files for file in matching_files([folder], chosen.pattern)]
    check_output(out, inputs)
    if figures is not None:
        check_output(Path(figures, "figure.pdf"), option="--figures")
    runs, incomplete = without_incomplete(runs)
    left_out += incomplete
    announce(left_out, has_others=bool(runs or manifests))
    _warn(runs)
    if seeds_in_names:
        runs = with_seeds_of_names(runs)
    else:
        suggest_seeds_in_names(runs)
    comparable = comparable_runs(runs, [labels] if isinstance(labels, str) else labels)
    if not comparable and (suffix in TABLE_FORMATS or over):
        raise CvbError("A table needs runs or predictions, and these paths hold only manifests.")
    if len(comparable) != 1 and own_table:
        raise CvbError(
            f"--published-table needs runs on one set of questions, and these have {len(comparable)}."
            + "".join(f"\n  {signature_of(its[0])}" for its in comparable)
        )
    groups = [complete(its, chosen, published, own_table) for its in comparable]
    given_metrics = metrics.split(",") if isinstance(metrics, str) else metrics or ()
    entries = [entry for group in groups for entry in group.entries]
    names = chosen_metrics(entries, [name for name in given_metrics if name.strip()]) if groups else []
    if over:
        groups = groups_that_vary(groups, over)
        tables = [curves_table(group, over, names, keeps_all=bool(labels)) for group in groups]
    else:
        wants_all = not names or "all" in map(plain_name, given_metrics)
        with_costs = wants_all and (len(groups) == 1 or suffix not in TABLE_FORMATS)
        tables = [
            results_table(
                group.entries, choose_columns(group.entries, per, names, with_costs), group.notes, group.scope
            )
            for group in groups
        ]
    tables = [
        replace(table, notes=[*table.notes, *notes_on(left_out, group.manifest)])
        for group, table in zip(groups, tables, strict=True)
    ]
    are_chosen = per == "order-metric" or any(name not in COSTS for name in names)

    if suffix in TABLE_FORMATS:
        with new_file(out) as draft:
            draft.write_text(_formats(side_by_side(groups, tables), are_chosen)[suffix], encoding="utf-8")
    else:
        tested = {group.manifest.fingerprint for group in groups}
        results = [
            sections.of_group(group, load(group.manifest, sources=sources), table)
            | {"formats": _formats(table, are_chosen)}
            for group, table in zip(groups, tables, strict=True)
        ]
        described = [sections.of_manifest(one, with_baselines=one.fingerprint not in tested) for one in manifests]
        values = {"version": __version__, "label_of": label_of, "printed": printed, "under_headings": under_headings}
        values["without_folders"] = without_folders
        write_page(out, "report.html.jinja", groups=results, manifests=described, **values)
    if figures is not None:
        _write_figures(Path(figures).expanduser(), groups, tables, manifests)
    return out


def _formats(table: Results, are_chosen: bool) -> Mapping[str, str]:
    """The table's text by suffix."""
    main = [one for one in table.columns if are_chosen or one.kind != "metric" or not _SECONDARY.search(one.name)]
    for_a_page = replace(table, columns=main)
    return {suffix: write(for_a_page if suffix == ".tex" else table) for suffix, write in TABLE_FORMATS.items()}


def _write_figures(
    folder: Path, groups: Sequence[Group], tables: Sequence[Results], manifests: Sequence[Manifest]
) -> None:
    """A file is named by its manifest and its plot, in characters that any system and LaTeX take."""
    drawn = [(one.name, plot) for one in manifests for plot in sections.manifest_plots(one)]
    names = [group.manifest.name for group in groups]
    if len(set(names)) < len(names):
        names = headings(groups)
    for manifest, group, table in zip(names, groups, tables, strict=True):
        its = list(plots.of_results(table))
        if not any(column.kind == "point" for column in table.columns):
            its += [*plots.of_sequences(group.entries), *plots.of_matrices(group.entries)]
        drawn += [(manifest, plot) for plot in its]
    taken: set[str] = set()
    for manifest, plot in progress("Drawing", " figures", drawn):
        name = re.sub(r"[^a-z0-9+]+", "-", f"{manifest}-{plot.name}".lower()).strip("-")[:100]
        name = next(
            one for number in range(1, len(drawn) + 1) if (one := name + f"-{number}" * (number > 1)) not in taken
        )
        taken.add(name)
        plot.save(folder / name)
    log.info(f"Wrote {counted(len(drawn), 'figure')} to {folder}, as PDF and PNG.")


def _warn(runs: Sequence[Run]) -> None:
    """Each distinct warning on the runs' scores once, with the files that it is about."""
    paths: dict[str, list[Path]] = {}
    for run in runs:
        for note in run.score.notes:
            paths.setdefault(note, []).append(run.path)
    for note, its in paths.items():
        log.warning(note if len(its) == len(runs) else f"{a_few(its, 3)}: {note}")
