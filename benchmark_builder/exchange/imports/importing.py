"""Turns a file or folder on disk into a manifest."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

from benchmark_builder.builds.building import BENCHMARKS
from benchmark_builder.builds.user_tables.boxes import with_whole_boxes
from benchmark_builder.builds.user_tables.images import save_embedded
from benchmark_builder.builds.user_tables.options import letter_columns
from benchmark_builder.builds.user_tables.reading import NAMES, reference_warnings
from benchmark_builder.core import limits
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, counted, unknown
from benchmark_builder.core.files import SourceFile
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.exchange.imports.user_table import read_user_table
from benchmark_builder.exchange.releases.converting import RELEASES, convert
from benchmark_builder.images.checksums import checksum_table, file_checksums
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.image_folders import build_folder
from benchmark_builder.manifest.metadata import IMAGES_FOLDER, VQA_RULES, Kind, Metadata, Options, Scoring
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.questions.schema import ADDED_IN_FORMAT_2, IMAGE_CHECKSUMS, RENAMED
from benchmark_builder.scoring.rules import RULES
from benchmark_builder.scoring.rules.choosing import RuleChoice, parse_rules
from benchmark_builder.scoring.rules.suggesting import unfit_tasks
from benchmark_builder.sources.folder import Sources
from benchmark_builder.steps.overlap import with_sharing
from benchmark_builder.tables import STANDARD_INPUT, bare_name
from benchmark_builder.tables.table import plain_name


def import_manifest(
    path: PathLike,
    out: PathLike | None = None,
    *,
    kind: Kind = "answering",
    benchmark: str | None = None,
    overwrite: bool = False,
    sources: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    accuracy: RuleChoice = None,
    whole_prompts: bool | None = None,
) -> Manifest:
    """Import an authors' release from a zip or folder, or your own table of references.

    `benchmark` chooses where the zip or folder holds several. For a table, it declares that benchmark's protocol.
    A table needs `answer` or `answers`; with `kind="asking"`, `question` or `questions`.
    Its manifest is named after `out`, by default after the file.
    `sources` is the folder with the images, and with VQACL's category map. `settings` change VQACL's recipe.
    `columns` gives a table's names for ours, as in `{"answer": "gt"}`.
    `accuracy` is the rule that scores a table: a name, a list such as `["any", "maps=choice"]`, or rules by task.
    `whole_prompts` says that every question reaches a model unchanged, or that none has its own instruction.
    """
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))
    path = Path(path).expanduser()
    root = None if sources is None else Sources.at(sources).root
    if path.is_dir() or path.suffix.lower() == ".zip" or benchmark == "vqacl":
        if columns:
            raise CvbError("--column is for a table. A release is taken as it is.")
        if accuracy or whole_prompts is not None:
            raise CvbError("--accuracy and --whole-prompts are for a table. A release has its own rule and prompts.")
        release = Sources.within(path)
        return convert(benchmark or _recognise(release, out), release, out, overwrite, root, settings)
    if settings:
        raise CvbError("--set is for VQACL's partition. A table is taken as it is.")
    if path.suffix.lower() in (".npy", ".pkl"):
        raise CvbError(f"{path} is a pickle, which cvb never loads. CLOVE's release also comes as CLOVE-json.zip.")
    if path == STANDARD_INPUT and out is None:
        raise CvbError("Standard input has no name. Name the manifest's folder with --out.")
    out = MANIFESTS / bare_name(path) if out is None else Path(out).expanduser()
    if benchmark:
        _check_protocol(benchmark, kind)
    if kind == "asking" and (accuracy or whole_prompts is not None):
        raise CvbError("--accuracy and --whole-prompts are for answers. Leave them out with --kind asking.")
    return _import_table(path, out, kind, benchmark or "", columns, root, overwrite, accuracy, whole_prompts)


def import_again(original: Metadata, table: Path, root: Path | None, out: Path, overwrite: bool) -> Manifest:
    """Import `table` as it was imported for `original`. `root` is the folder that its image paths start from."""
    for rule in (original.scoring.accuracy, *original.scoring.tasks.values()):
        if rule not in RULES:  # which could name a stranger's code
            raise unknown("rule", rule, RULES)
    columns = original.options.columns
    if columns is None and original.format_version == 1 and original.kind == "answering":
        columns = dict.fromkeys(ADDED_IN_FORMAT_2, "")
    whole_prompts = original.options.whole_prompts
    return _import_table(
        table, out, original.kind, original.protocol, columns, root, overwrite, None, whole_prompts, original
    )


def _check_protocol(benchmark: str, kind: Kind) -> None:
    """Raise a `CvbError` unless a table of this kind can follow the protocol of `benchmark`."""
    if benchmark not in BENCHMARKS:
        raise unknown("benchmark", benchmark, BENCHMARKS)
    needed_kind = BENCHMARKS[benchmark].kind
    if kind != needed_kind:
        raise CvbError(f"{benchmark} is not of the kind {kind}. Pass --kind {needed_kind}, or leave out --benchmark.")


def _import_table(
    path: Path,
    out: Path,
    kind: Kind,
    protocol: str,
    columns: Mapping[str, str] | None,
    root: Path | None,
    overwrite: bool,
    rules: RuleChoice,
    whole_prompts: bool | None,
    original: Metadata | None = None,
) -> Manifest:
    """Write the manifest of a user's table. `root` is the folder that its image paths start from, if that was given.

    If the table is imported again, the manifest gets the name, the rules and the prompts of the `original`.
    """
    name = out.resolve().name if original is None else original.name
    old = check_destination(out, name, "user", overwrite)
    if old is not None and path.resolve() in [(out / file).resolve() for file in old.files]:
        raise CvbError(f"{path} is the input of this command, and would be replaced with {out}. Choose another --out.")
    source_checksums: dict[str, str] = {}
    if path.is_file():
        limits.check_size(path, path.stat().st_size)
        source_checksums[path.name] = checksum(path)
    is_same_table = old is not None and not overwrite and bool(source_checksums) and old.sources == source_checksums
    if is_same_table and original is None:
        with suppress(CvbError):  # the old tables are damaged, and writing them again is the remedy
            columns = _without_descriptive_options(load(out), columns or {})
    table = read_user_table(path, kind, columns, whole_prompts)
    scoring = _scoring(rules, table.content.letters) if original is None else original.scoring
    rows = with_whole_boxes(table.content.rows, scoring)
    prompting = table.content.prompting.for_rules(scoring, table.content.letters)
    content = replace(table.content, rows=rows, protocol=protocol, scoring=scoring, prompting=prompting)
    if original is not None:
        content = replace(content, prompting=original.prompting)
    elif old is not None and is_same_table and whole_prompts is None:
        if old.prompting != content.prompting:
            log.info(f"{out} keeps the prompts of its earlier import. With --overwrite it is imported as a new table.")
        content = replace(content, prompting=old.prompting)
    if kind == "answering":
        content = replace(content, warnings=[*_vote_warnings(content), *content.warnings])

    embedded = table.images.embedded
    file_paths = [image for image in dict.fromkeys(table.images.paths) if image is not None and image not in embedded]
    image_folder = root or path.parent
    files = _image_files(file_paths, image_folder)
    if files and root is None:
        root = path.parent
    if len(files) < len(file_paths):
        log.info(
            f"Found {len(files):,} of {counted(len(file_paths), 'image file')} under {image_folder.resolve()}. "
            "The fingerprint knows the others by their paths alone. --sources names another folder."
        )
    if original is None:
        is_earlier_import = old is not None and not overwrite and _lacks_only_checksums(load(out), root)
    else:
        is_earlier_import = f"{IMAGE_CHECKSUMS}.parquet" not in original.files
    embedded_checksums = {image_path: sha256(image).hexdigest() for image_path, image in embedded.items()}
    checksums = file_checksums(files) | embedded_checksums
    if (file_paths or embedded) and not is_earlier_import:
        content = replace(content, tables={IMAGE_CHECKSUMS: checksum_table(content.rows, checksums)})
    rows_with_checksums = content.rows.assign(image_sha256=content.rows["image_path"].map(checksums))
    content = replace(content, overlap=with_sharing(content.overlap, rows_with_checksums))

    manifest = write_manifest(
        out,
        name,
        "user",
        content,
        checksums=source_checksums,
        recipe={} if table.has_ids else {"question_ids": "row numbers"},
        sources=root,
        imported_from=path if path.is_file() else None,
        overwrite=overwrite,
        may_change_scoring=bool(rules),
        options=Options(columns=dict(columns or {}), whole_prompts=whole_prompts),
    )
    save_embedded(table.images.embedded, out / IMAGES_FOLDER)
    findings = [finding for split in ("test", "val") for finding in unfit_tasks(manifest, split)]
    for finding in dict.fromkeys(findings):
        log.warning(finding)
    return manifest


def _scoring(rules: RuleChoice, letters: Mapping[str, str]) -> Scoring:
    """Return the scoring that the values of `--accuracy` ask for. `letters` has each task's letter."""
    default, task_rules = parse_rules(rules, letters)
    if default is None:
        return Scoring(tasks=task_rules)
    return Scoring(default, is_chosen=True, tasks=task_rules)


def _vote_warnings(content: Content) -> list[str]:
    """Return the warning on questions with too few answers, for the tasks whose rule counts votes."""
    scoring = content.scoring
    voted_tasks = [task for task in content.letters if scoring.tasks.get(task, scoring.accuracy) in VQA_RULES]
    return reference_warnings(content.rows.loc[content.rows["task"].isin(voted_tasks), "answers"], 0)


def _without_descriptive_options(old: Manifest, columns: Mapping[str, str]) -> dict[str, str]:
    """Return `columns`, declining the options and the hint if `old`, an import of the same table, only describes them.

    Importing the table again, as with another rule, then gives the fingerprint that its features and runs have.
    """
    descriptive = [name.removeprefix(RENAMED) for name in old.columns() if name not in old.schema.names]
    plain_names = {plain_name(name) for name in descriptive}
    if letter_columns(descriptive):
        plain_names.add("choices")
    chosen = {plain_name(name) for name in columns}
    declined: list[str] = []
    for name in ADDED_IN_FORMAT_2:
        if plain_names & {name, *NAMES[name]} and name not in chosen and not old.has_column(name):
            declined.append(name)
    if declined and old.kind == "answering":
        log.warning(
            f"{old.path} was imported without its {' and '.join(declined)}, and stays so, to keep its fingerprint. "
            "For prompts that have them, choose another --out, or pass --overwrite."
        )
    return {**columns, **dict.fromkeys(declined, "")}


def _image_files(image_paths: list[str], folder: Path) -> dict[str, SourceFile]:
    """Return the files of those images that `folder` has, loose or zipped, by the images' paths."""
    sources = Sources(folder, by_name=False)
    files: dict[str, SourceFile] = {}
    for path in image_paths:
        file = sources.find(path)
        if file is not None:
            files[path] = file
    return files


def _lacks_only_checksums(old: Manifest, root: Path | None) -> bool:
    """Return whether `old` has its images in `root`, and is from before their checksums were part of the fingerprint.

    Importing its table again then gives the fingerprint that its runs have.
    """
    if old.has_table(IMAGE_CHECKSUMS):
        return False
    resolved_root = None if root is None else root.resolve()
    return build_folder(old.path) == resolved_root


def _recognise(sources: Sources, out: PathLike | None) -> str:
    """Return the benchmark whose release `sources` holds. If there are several, the name of `out` may choose."""
    benchmarks: list[str] = []
    for name, release in RELEASES.items():
        if any(sources.find(path) for path in release.files(name)):
            benchmarks.append(name)
    if not benchmarks:
        first_files = [next(iter(release.files(name))) for name, release in RELEASES.items()]
        examples = ", ".join(Path(path).name for path in first_files)
        raise CvbError(f"{sources.only} holds no release that cvb knows: it has no file such as {examples}.")
    out_name = Path(out or "").name
    named_by_out = [name for name in benchmarks if name.removeprefix("clove-") in out_name]
    if named_by_out:
        benchmarks = named_by_out
    if len(benchmarks) > 1:
        raise CvbError(f"{sources.only} holds {' and '.join(benchmarks)}. Choose one with --benchmark.")
    return benchmarks[0]
