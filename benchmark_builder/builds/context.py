"""The state that one build passes to its steps, besides the recipe."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark_builder.builds.recipes import SHIPPED
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import SourceFile
from benchmark_builder.core.folders import PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.tasks import parse_tasks
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.miniatures import miniature_sources
from benchmark_builder.steps.duplicates import Copies, Duplicates, find_copies


@dataclass
class BuildContext:
    """The sources and options of one build, and the funnel and warnings that its steps add to."""

    sources: Sources
    wanted_tasks: str | Sequence[str] | None = None
    recipe_file: Path | None = None
    cluster: Cluster | None = None
    known_files: Mapping[str, Path] = field(default_factory=dict)  # by name, where an earlier build has found them
    funnel: Funnel = field(default_factory=Funnel)
    warnings: list[str] = field(default_factory=list)
    files_read: list[Path] = field(default_factory=list)  # the files that the recipe names
    copies: Copies = field(default_factory=Copies)  # from the last search for near-duplicates
    _named_files: set[str] = field(default_factory=set)

    def tasks(self, letters: Mapping[str, str]) -> dict[str, str]:
        """Return the entries of `letters` (task name to letter) that `--tasks` asked for, in the benchmark's order."""
        wanted = letters if self.wanted_tasks is None else parse_tasks(self.wanted_tasks, letters)
        return {task: letter for task, letter in letters.items() if task in wanted}

    def file(self, setting: str, name: str) -> Path:
        """Return the path of the file `name`, and record its checksum. `setting` names the recipe key in the error.

        The file is looked for beside the user's recipe, then in the working folder, then among the shipped recipes.
        """
        folders = [Path(), SHIPPED]
        if self.recipe_file:
            folders.insert(0, self.recipe_file.parent)
        paths = [folder / Path(name).expanduser() for folder in folders]
        if Path(name).name in self.known_files:
            paths.insert(0, self.known_files[Path(name).name])
        for path in paths:
            if path.is_file():
                self.sources.checksums[path.name] = checksum(path)
                self._named_files.add(name)
                self.files_read.append(path)
                return path
        raise CvbError(f"{setting} is {name!r}, and there is no such file.")

    def find_copies(
        self, rows: pd.DataFrame, settings: Duplicates, path_of: Callable[[str], str] | None = None
    ) -> Copies:
        """Search for near-duplicates among those images of `rows` that the sources have. Nothing is downloaded.

        `path_of` gives the path of an `image_id`, for rows that have no `image_path` yet.
        """
        if not settings.enabled:
            return self.copies
        images = rows.loc[~rows["image_id"].duplicated(), ["image_id"] if path_of else ["image_id", "image_path"]]
        image_ids = images["image_id"].tolist()
        paths = list(map(path_of, image_ids)) if path_of else images["image_path"].tolist()
        datasets = {path.partition("/")[0] for path in paths}
        # Most builds from annotations have no image at all, and asking for each file would take seconds.
        folders = tuple(f"{dataset}/" for dataset in datasets if self.sources.names(dataset, "*.jpg"))
        files: dict[str, SourceFile] = {}
        for image_id, path in zip(image_ids, paths, strict=True):
            file = self.sources.find(path) if path.startswith(folders) else None
            if file is not None:
                files[image_id] = file
        self.copies = find_copies(files)
        return self.copies

    def without_paths(self, recipe: Any) -> Any:
        """Return the recipe with each local path cut down to its file name, because manifests get published."""
        if isinstance(recipe, dict):
            return {key: self.without_paths(value) for key, value in recipe.items()}
        if not isinstance(recipe, str):
            return recipe
        is_local = "/" in recipe and os.path.exists(os.path.expanduser(recipe))  # noqa: PTH110, PTH111 (any text is safe)
        is_path = is_local or recipe in self._named_files or Path(recipe).is_absolute()
        return Path(recipe).name if is_path else recipe


def choose_sources(folder: PathLike | None, sample: bool) -> Sources:
    """Return the user's `folder`, the miniature sources if `sample`, or else cvb's own data folder."""
    if sample and folder is not None:
        raise CvbError("--sample brings its own sources. Pass either it or --sources.")
    return Sources.at(miniature_sources() if sample else folder)
