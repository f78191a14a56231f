# The public API. lazy_loader reads this file at run time, and takes only relative imports.

import typing

# Some of these modules import the package itself. The condition tells mypy to check them in their own order.
if typing.TYPE_CHECKING:
    from .builds.own.drafting import new_recipe as new_recipe
    from .builds.vqg.proposing import propose_categories as propose_categories
    from .core.atomic import new_file as new_file
    from .core.cluster import Cluster as Cluster
    from .core.console import progress as progress
    from .core.errors import CvbError as CvbError
    from .core.settings import apply_settings as apply_settings
    from .core.settings import read_toml as read_toml
    from .exchange.exports.exporting import export as export
    from .exchange.fetching.images import FetchedImages as FetchedImages
    from .exchange.fetching.images import fetch_images as fetch_images
    from .exchange.fetching.manifests import download as download
    from .exchange.imports.importing import import_manifest as import_manifest
    from .exchange.publishing.folder import publish as publish
    from .exchange.rebuilding.building import build as build
    from .manifest.episodes import Episode as Episode
    from .manifest.output_paths import check_output as check_output
    from .manifest.reading import Manifest as Manifest
    from .manifest.reading import list_manifests as list_manifests
    from .manifest.reading import load as load
    from .manifest.verifying import Check as Check
    from .manifest.verifying import verify as verify
    from .report.reporting import write_report as write_report
    from .review.audit.results import AuditResult as AuditResult
    from .review.audit.results import score_audit as score_audit
    from .review.audit.sheet import audit as audit
    from .review.inspection.inspecting import inspect as inspect
    from .review.inspection.result import Inspection as Inspection
    from .scoring.comparing import Comparison as Comparison
    from .scoring.comparing import compare as compare
    from .scoring.result import Score as Score
    from .scoring.rules.rule import Batch as Batch
    from .scoring.rules.rule import Rule as Rule
    from .scoring.rules.rule import answer_rule as answer_rule
    from .scoring.rules.rule import mean_rule as mean_rule
    from .scoring.scorer import score as score
    from .scoring.tokens.tokenising import tokenise as tokenise
    from .scoring.vqg import cider as cider

__version__: str
