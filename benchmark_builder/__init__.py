"""Build, fetch and score continual and few-shot visual question benchmarks.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from benchmark_builder.core.errors import CvbError

if TYPE_CHECKING:
    from benchmark_builder.builds.building import build
    from benchmark_builder.builds.vqg.proposing import propose_categories
    from benchmark_builder.core.atomic import new_file
    from benchmark_builder.core.cluster import Cluster
    from benchmark_builder.core.console import progress
    from benchmark_builder.core.settings import apply_settings, read_toml
    from benchmark_builder.exchange.exports import export
    from benchmark_builder.exchange.fetching.images import FetchedImages, fetch_images
    from benchmark_builder.exchange.fetching.manifests import download
    from benchmark_builder.exchange.imports.importing import import_manifest
    from benchmark_builder.exchange.publishing.folder import publish
    from benchmark_builder.manifest.episodes import Episode
    from benchmark_builder.manifest.output_paths import check_output
    from benchmark_builder.manifest.reading import Manifest, list_manifests, load
    from benchmark_builder.manifest.verifying import Check, verify
    from benchmark_builder.report.pages.audit import audit
    from benchmark_builder.report.reporting import write_report
    from benchmark_builder.scoring.comparing import Comparison, compare
    from benchmark_builder.scoring.result import Score
    from benchmark_builder.scoring.scorer import score
    from benchmark_builder.scoring.tokens.tokenising import tokenise
    from benchmark_builder.scoring.vqg import cider

__version__ = "0.1.0"
__all__ = [
    "Check",
    "Cluster",
    "Comparison",
    "CvbError",
    "Episode",
    "FetchedImages",
    "Manifest",
    "Score",
    "apply_settings",
    "audit",
    "build",
    "check_output",
    "cider",
    "compare",
    "download",
    "export",
    "fetch_images",
    "import_manifest",
    "list_manifests",
    "load",
    "new_file",
    "progress",
    "propose_categories",
    "publish",
    "read_toml",
    "score",
    "tokenise",
    "verify",
    "write_report",
]

# Imported on first use, so that `cvb --help` does not wait for pandas.
_MODULES = {
    "Check": "manifest.verifying",
    "Cluster": "core.cluster",
    "Comparison": "scoring.comparing",
    "Episode": "manifest.episodes",
    "FetchedImages": "exchange.fetching.images",
    "Manifest": "manifest.reading",
    "Score": "scoring.result",
    "apply_settings": "core.settings",
    "audit": "report.pages.audit",
    "build": "builds.building",
    "check_output": "manifest.output_paths",
    "cider": "scoring.vqg",
    "compare": "scoring.comparing",
    "download": "exchange.fetching.manifests",
    "export": "exchange.exports",
    "fetch_images": "exchange.fetching.images",
    "import_manifest": "exchange.imports.importing",
    "list_manifests": "manifest.reading",
    "load": "manifest.reading",
    "new_file": "core.atomic",
    "progress": "core.console",
    "propose_categories": "builds.vqg.proposing",
    "publish": "exchange.publishing.folder",
    "read_toml": "core.settings",
    "score": "scoring.scorer",
    "tokenise": "scoring.tokens.tokenising",
    "verify": "manifest.verifying",
    "write_report": "report.reporting",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
