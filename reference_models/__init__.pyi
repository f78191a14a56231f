# The public API. lazy_loader reads this file at run time, and takes only relative imports.

import typing

# Some of these modules import the package itself. The condition tells mypy to check them in their own order.
if typing.TYPE_CHECKING:
    from .api import evaluate as evaluate
    from .api import extract_features as extract_features
    from .api import train as train
    from .continual.memory import remembered as remembered
    from .data.image_dataset import ImageDataset as ImageDataset
    from .data.samples import Sample as Sample
    from .families import METHODS as METHODS
    from .families import MODELS as MODELS
    from .interfaces.abilities import EmbedsInputs as EmbedsInputs
    from .interfaces.abilities import EmbedsSamples as EmbedsSamples
    from .interfaces.abilities import GivesScores as GivesScores
    from .interfaces.abilities import HasAdapters as HasAdapters
    from .interfaces.abilities import HasFrozenFeatures as HasFrozenFeatures
    from .interfaces.abilities import HasPeftLayers as HasPeftLayers
    from .interfaces.answerer import Answerer as Answerer
    from .interfaces.context import Context as Context
    from .interfaces.method import Method as Method
    from .interfaces.method import Stage as Stage
    from .interfaces.question_generator import QuestionGenerator as QuestionGenerator
    from .interfaces.update import Update as Update
    from .interfaces.vqa_model import VqaModel as VqaModel
    from .predicting import predict as predict
    from .runs.recorder import Recorder as Recorder
    from .sweeps.api import describe_sweep as describe_sweep
    from .sweeps.api import sweep as sweep
