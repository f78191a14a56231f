"""Each method is a model and a trainer."""

from collections.abc import Callable
from pathlib import Path

from reference_models.fewshot.asker import Asker
from reference_models.fewshot.examples import Examples
from reference_models.fewshot.maml import meta_train
from reference_models.fewshot.models.c3vqg import C3vqg
from reference_models.fewshot.models.fsvqg import Fsvqg
from reference_models.fewshot.models.fsvqg_noss import FsvqgNoss
from reference_models.fewshot.models.iq import Iq
from reference_models.fewshot.models.iqan import Iqan
from reference_models.fewshot.models.selfsup import SelfSup
from reference_models.fewshot.pretraining import pretrain
from reference_models.fewshot.settings import Settings

Trainer = Callable[[Asker, Examples, Examples, Settings, int, Path], None]

METHODS: dict[str, tuple[type[Asker], Trainer]] = {
    "meta-fsvqg": (Fsvqg, meta_train),
    "meta-fsvqg-noss": (FsvqgNoss, meta_train),
    "selfsup-fsvqg": (SelfSup, pretrain),
    "iq": (Iq, pretrain),
    "c3vqg": (C3vqg, pretrain),
    "iqan": (Iqan, pretrain),
    "meta-iqan": (Iqan, meta_train),
}
