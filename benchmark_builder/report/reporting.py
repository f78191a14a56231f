"""`write_report` writes the HTML page on manifests and runs, or its results table alone, and the plots as files."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from benchmark_builder import __version__
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.console import log, progress
from benchmark_builder.core.errors import CvbError, a_few, counted, unknown
from benchmark_builder.core.folders import PathLike
from benchmark_builder.manifest.output_paths import check_output
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.questions.schema import SPLITS
from benchmark_builder.report.pages import sections
from benchmark_builder.report.pages.page import write_page
from benchmark_builder.report.plots.curves import curves_table, groups_that_vary
from benchmark_builder.report.plots.figures import Plot, short_stem
from benchmark_builder.report.plots.results import of_results
from benchmark_builder.report.plots.sequences import of_matrices, of_sequences
from benchmark_builder.report.systems.entries import COSTS
from benchmark_builder.report.systems.groups import Group, comparable_runs, complete, signature_of
from benchmark_builder.report.systems.inputs import find_inputs
from benchmark_builder.report.systems.labels import suggest_seeds_in_names, with_seeds_of_names
from benchmark_builder.report.systems.layout import AS_IT_IS, Layout, read_layout
from benchmark_builder.report.systems.left_out import announce, notes_on, of_concern
from benchmark_builder.report.systems.local_paths import without_folders
from benchmark_builder.report.systems.runs import Run, read_runs, without_incomplete
from benchmark_builder.report.tables.arranging import arranged_table, spellings_of
from benchmark_builder.report.tables.cells import label_of, printed
from benchmark_builder.report.tables.columns import choose_columns, chosen_metrics, every_column, under_headings
from benchmark_builder.report.tables.formats import TABLE_FORMATS, TableFormat
from benchmark_builder.report.tables.results import Results
from benchmark_builder.report.tables.side_by_side import headings, side_by_side
from benchmark_builder.runs.naming import with_seeds
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.patterns import matching_files
from benchmark_builder.tables.table import plain_name

# A page has no room for these beside the tasks, so by default LaTeX leaves them out.
_SECONDARY = re.compile(r"_transfer(_coin)?$|^learning_|_incremental_|^six_task_")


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
    layout: PathLike | None = None,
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
    for any text, in the order of the labels. `layout` is a TOML file that renames, reorders and hides rows and columns.
    `published` adds the figures of the benchmark's paper, and `published_table` those of a file.

    With a `split`, a run that was made on another split is scored by the file that `cvb predict` has added. Without
    one, validation runs are reported only if there is no test run.

    A run's seed is the one that it records. With `seeds_in_names`, files whose paths differ only as `seed1` and `seed2`
    do are seeds too.
    """
    out = Path(out).expanduser()
    suffix = out.suffix.lower()
    if suffix not in (".html", ".htm", *TABLE_FORMATS):
        raise CvbError(f"--out must end in .html, {', '.join(TABLE_FORMATS)}, and {out} does not.")
    if over and (per or published or published_table):
        raise CvbError("--over makes a column for each value of a setting. It takes no --per and no published figures.")
    input_paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    scoring = Options(**options)
    published_file = None if published_table is None else Path(published_table).expanduser()
    layout_file = None if layout is None else Path(layout).expanduser()
    table_layout = AS_IT_IS if layout_file is None else read_layout(layout_file)
    if split is not None and split not in SPLITS:
        raise unknown("split", split, SPLITS)

    expanded_paths = [Path(path).expanduser() for path in input_paths]
    folders, files, left_out = find_inputs(expanded_paths, bool(scoring.pattern), split)
    manifests = [load(folder, sources=sources) for folder in folders]
    runs = read_runs(files, None if manifest is None else load(manifest), manifests, split, scoring)
    check_output(out, [*_inputs(files, folders, runs, published_file, scoring), layout_file])
    if figures is not None:
        check_output(Path(figures, "figure.pdf"), option="--figures")

    runs, incomplete = without_incomplete(runs)
    left_out += incomplete
    row_labels = [labels] if isinstance(labels, str) else labels
    missed = of_concern(left_out, row_labels, is_curve=bool(over)) if runs else left_out
    announce(missed, has_others=bool(runs or manifests), split=split)
    _warn(runs)
    if seeds_in_names:
        runs = with_seeds_of_names(runs)
    else:
        suggest_seeds_in_names(runs)
    comparable = comparable_runs(runs, row_labels)
    if not comparable and (suffix in TABLE_FORMATS or over):
        raise CvbError("A table needs runs or predictions, and these paths hold only manifests.")
    groups = _completed_groups(comparable, scoring, published, published_file, table_layout)

    requested_metrics = metrics.split(",") if isinstance(metrics, str) else (metrics or ())
    metric_names = _metric_names(groups, requested_metrics)
    added = _metric_names(groups, table_layout.columns.add, f"{layout_file}: columns.add")
    all_groups = groups
    if over:
        groups = groups_that_vary(groups, over)
        tables = [curves_table(group, over, metric_names, keeps_all=bool(labels), added=added) for group in groups]
    else:
        wants_all = not metric_names or any(plain_name(name) == "all" for name in requested_metrics)
        with_costs = wants_all and (len(groups) == 1 or suffix not in TABLE_FORMATS)
        tables = [_table_of(group, per, metric_names, with_costs, added) for group in groups]
    if layout_file and groups:
        # These count too, so that one layout also serves with --label.
        other_labels = [run.label for run in runs] + [run.label for run in left_out]
        _check_layout(layout_file, all_groups, tables, other_labels, over)
    tables = [
        replace(
            table,
            notes=[*table.notes, *notes_on(missed, group.manifest, table_layout)],
            cautions=[*table.cautions, *group.cautions],
        )
        for group, table in zip(groups, tables, strict=True)
    ]

    are_chosen = per == "order-metric" or any(name not in COSTS for name in metric_names)
    if suffix in TABLE_FORMATS:
        text = _text_of(side_by_side(groups, tables), TABLE_FORMATS[suffix], are_chosen)
        with new_file(out) as draft:
            draft.write_text(text, encoding="utf-8")
    else:
        _write_html(out, groups, tables, manifests, sources, are_chosen, scoring)
    if figures is not None:
        _write_figures(Path(figures).expanduser(), groups, tables, manifests)
    return out


def _inputs(
    files: Sequence[Path], folders: Sequence[Path], runs: Sequence[Run], published_file: Path | None, options: Options
) -> list[PathLike | None]:
    """Return the paths that the report reads, and so must not overwrite."""
    manifest_paths = [run.references.manifest.path for run in runs]
    inputs: list[PathLike | None] = [*files, *folders, *manifest_paths, published_file, options.references_as_published]
    if options.pattern:
        for folder in files:  # with a pattern, each of these is a system's folder
            inputs.extend(matching_files([folder], options.pattern))
    return inputs


def _completed_groups(
    comparable: Sequence[list[Run]], options: Options, with_paper: bool, published_file: Path | None, layout: Layout
) -> list[Group]:
    """Return a group for each list of comparable runs. A user's published figures need exactly one group."""
    if len(comparable) != 1 and published_file:
        signatures = "".join(f"\n  {signature_of(runs[0])}" for runs in comparable)
        raise CvbError(
            f"--published-table needs runs on one set of questions, and these have {len(comparable)}.{signatures}"
        )
    return [complete(runs, options, with_paper, published_file, layout) for runs in comparable]


def _metric_names(groups: Sequence[Group], requested: Sequence[str], origin: str = "--metrics") -> list[str]:
    """Return cvb's names for the metrics that the user asked for. Without groups, there are none."""
    if not groups:
        return []
    entries = [entry for group in groups for entry in group.entries]
    return chosen_metrics(entries, [name for name in requested if name.strip()], origin)


def _table_of(
    group: Group, per: str | None, metric_names: Sequence[str], with_costs: bool, added: Sequence[str]
) -> Results:
    columns = choose_columns(group.entries, per, metric_names, with_costs, added)
    return arranged_table(group, group.entries, columns, group.notes)


def _check_layout(
    file: Path, groups: Sequence[Group], tables: Sequence[Results], other_labels: Sequence[str], setting: str | None
) -> None:
    """Refuse a name of the layout that no table of these runs could have. Warn of rows that get one name."""
    layout = groups[0].layout
    labels = [label for table in tables for label in table.known_labels]
    labels += [entry.printed_label for group in groups for entry in group.entries]
    columns = [column for table in tables for column in table.known_columns]
    columns += [column for group in groups for column in every_column(group.entries)]
    spellings = [names for column in columns for names in spellings_of(column)]
    if setting:
        spellings.append([setting, f"setting:{setting}"])
    layout.refuse_unknown_names(file, [*labels, *other_labels], spellings)
    for table in tables:
        labels_by_name: dict[str, list[str]] = {}
        for label in dict.fromkeys(table.known_labels):
            if not layout.hides_row(label):
                labels_by_name.setdefault(layout.row_name(label).label, []).append(label)
        for name, old_labels in labels_by_name.items():
            if len(old_labels) > 1:
                log.warning(f"{file} calls several rows {name!r}. They stay apart: {a_few(old_labels)}.")


def _text_of(table: Results, table_format: TableFormat, are_chosen: bool) -> str:
    """Return the table in a format. A narrow one leaves out the secondary metrics, unless the metrics `are_chosen`."""
    if table_format.is_narrow and not are_chosen:
        columns = [
            column
            for column in table.columns
            if column.kind != "metric" or column.is_chosen or not _SECONDARY.search(column.name)
        ]
        table = replace(table, columns=columns)
    write = resolve_name(f"benchmark_builder.report.tables.{table_format.writer}")
    return write(table)


def _write_html(
    out: Path,
    groups: Sequence[Group],
    tables: Sequence[Results],
    manifests: Sequence[Manifest],
    sources: PathLike | None,
    are_chosen: bool,
    options: Options,
) -> None:
    """Write the page, with a section for each group and for each manifest."""
    tested_fingerprints = {group.manifest.fingerprint for group in groups}
    group_sections = []
    for group, table in zip(groups, tables, strict=True):
        section = sections.of_group(group, load(group.manifest, sources=sources), table)
        texts = {
            table_format.title: _text_of(table, table_format, are_chosen) for table_format in TABLE_FORMATS.values()
        }
        group_sections.append(section | {"formats": texts})
    manifest_sections = [
        sections.of_manifest(manifest, manifest.fingerprint not in tested_fingerprints, options.accuracy)
        for manifest in manifests
    ]
    write_page(
        out,
        "report.html.jinja",
        groups=group_sections,
        manifests=manifest_sections,
        version=__version__,
        label_of=label_of,
        printed=printed,
        under_headings=under_headings,
        without_folders=without_folders,
    )


def _write_figures(
    folder: Path, groups: Sequence[Group], tables: Sequence[Results], manifests: Sequence[Manifest]
) -> None:
    """Write each plot into `folder`, in files that are named by the plot and its manifest."""
    named_plots: list[tuple[str, Plot]] = []
    for manifest in manifests:
        named_plots += [(manifest.name, plot) for plot in sections.manifest_plots(manifest)]
    group_names = [group.manifest.name for group in groups]
    if len(set(group_names)) < len(group_names):
        group_names = headings(groups)
    for name, group, table in zip(group_names, groups, tables, strict=True):
        group_plots = list(of_results(table, group.layout))
        if not any(column.kind == "point" for column in table.columns):
            entries = group.shown_entries
            group_plots += [*of_sequences(entries, group.layout), *of_matrices(entries, group.layout)]
        named_plots += [(name, plot.on_split(group.scope.split)) for plot in group_plots]

    taken: set[str] = set()
    for name, plot in progress("Drawing", " figures", named_plots):
        stem = _free_stem(f"{short_stem(name, 60)}-{plot.name}", taken)
        taken.add(stem)
        plot.save(folder / stem)
    log.info(f"Wrote {counted(len(named_plots), 'figure')} to {folder}, as PDF and PNG.")


def _free_stem(name: str, taken: set[str]) -> str:
    """Return the name in characters that any system and LaTeX take. If that is `taken`, a number is added."""
    plain_stem = short_stem(name, 160)
    stem = plain_stem
    number = 1
    while stem in taken:
        number += 1
        stem = f"{plain_stem}-{number}"
    return stem


def _warn(runs: Sequence[Run]) -> None:
    """Give each distinct warning on the runs' scores once, with the runs that it is about."""
    runs_by_note: dict[str, list[Run]] = {}
    for run in runs:
        for note in run.score.notes:
            runs_by_note.setdefault(note, []).append(run)
    for note, noted_runs in runs_by_note.items():
        if len(noted_runs) == len(runs):
            log.warning(note)
        else:
            names = with_seeds((run.path, run.record) for run in noted_runs)
            log.warning(f"{a_few(names, 3)}: {note}")
