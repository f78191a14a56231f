"""The few-shot methods. Each method of the paper is a network and a trainer."""

from reference_models.fewshot.generators.nearest import Nearest
from reference_models.fewshot.generators.network import NetworkGenerator, Trainer
from reference_models.fewshot.generators.vlm import PromptedVlm
from reference_models.fewshot.networks.base import VqgNetwork
from reference_models.fewshot.networks.c3vqg import C3vqg
from reference_models.fewshot.networks.fsvqg import Fsvqg
from reference_models.fewshot.networks.fsvqg_noss import FsvqgNoss
from reference_models.fewshot.networks.iq import Iq
from reference_models.fewshot.networks.iqan import Iqan
from reference_models.fewshot.networks.selfsup import SelfSup
from reference_models.fewshot.training.maml import meta_train
from reference_models.fewshot.training.pretraining import pretrain
from reference_models.interfaces.question_generator import QuestionGenerator


def _generator(network: type[VqgNetwork], trainer: Trainer) -> type[QuestionGenerator]:
    """Return a subclass of `NetworkGenerator` that trains this network with this trainer."""
    members = {"network_class": network, "trainer": trainer, "__module__": __name__}
    return type(f"{network.__name__}Generator", (NetworkGenerator,), members)


METHODS: dict[str, type[QuestionGenerator]] = {
    "meta-fsvqg": _generator(Fsvqg, meta_train),
    "meta-fsvqg-noss": _generator(FsvqgNoss, meta_train),
    "selfsup-fsvqg": _generator(SelfSup, pretrain),
    "iq": _generator(Iq, pretrain),
    "c3vqg": _generator(C3vqg, pretrain),
    "iqan": _generator(Iqan, pretrain),
    "meta-iqan": _generator(Iqan, meta_train),
    "nearest": Nearest,
    "vlm": PromptedVlm,
}
