"""What a pipeline works with besides its recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark_builder.cluster import Cluster
from benchmark_builder.errors import CvbError
from benchmark_builder.folders import PathLike
from benchmark_builder.funnel import Funnel
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.recipes import SHIPPED
from benchmark_builder.sample import miniature_sources
from benchmark_builder.sources.folder import Sources
from benchmark_builder.tasks import parse_tasks


@dataclass
class Job:
    sources: Sources
    wanted_tasks: str | Sequence[str] | None = None
    recipe_file: Path | None = None
    cluster: Cluster | None = None
    funnel: Funnel = field(default_factory=Funnel)
    warnings: list[str] = field(default_factory=list)
    _named_files: set[str] = field(default_factory=set)

    def tasks(self, letters: Mapping[str, str]) -> dict[str, str]:
        """Those of the benchmark's tasks that the user asked for, in the benchmark's order."""
        wanted = letters if self.wanted_tasks is None else parse_tasks(self.wanted_tasks, letters)
        return {task: letter for task, letter in letters.items() if task in wanted}

    def file(self, setting: str, name: str) -> Path:
        """A file that the recipe names: beside the user's recipe, in the working folder, or shipped."""
        folders = [*([self.recipe_file.parent] if self.recipe_file else []), Path(), SHIPPED]
        for folder in folders:
            if (path := folder / Path(name).expanduser()).is_file():
                self.sources.checksums[path.name] = checksum(path)
                self._named_files.add(name)
                return path
        raise CvbError(f"{setting} is {name!r}, and there is no such file.")

    def without_paths(self, recipe: Any) -> Any:
        """The recipe with each file under its bare name, because manifests get published."""
        if isinstance(recipe, dict):
            return {key: self.without_paths(value) for key, value in recipe.items()}
        is_path = isinstance(recipe, str) and (recipe in self._named_files or Path(recipe).is_absolute())
        return Path(recipe).name if is_path else recipe


def choose_sources(folder: PathLike | None, sample: bool) -> Sources:
    if sample and folder is not None:
        raise CvbError("--sample brings its own sources. Pass either it or --sources.")
    return Sources.at(miniature_sources() if sample else folder)
