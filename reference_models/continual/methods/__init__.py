"""One file per method, named as in its paper."""

from reference_models.continual.methods.adapters.moe_lora import MoeLora
from reference_models.continual.methods.adapters.o_lora import OLora
from reference_models.continual.methods.adapters.reg_lora import RegLora
from reference_models.continual.methods.adapters.routed_lora import RoutedLora
from reference_models.continual.methods.agem import Agem
from reference_models.continual.methods.der import DerPlusPlus
from reference_models.continual.methods.ewc import Ewc
from reference_models.continual.methods.lamol_m import LamolM
from reference_models.continual.methods.lwf import Lwf
from reference_models.continual.methods.mas import Mas
from reference_models.continual.methods.offline import Offline
from reference_models.continual.methods.question_replay import QuestionReplay
from reference_models.continual.methods.real_kmeans import RealKmeans
from reference_models.continual.methods.real_rnd import RealRnd
from reference_models.continual.methods.ridge import Ridge
from reference_models.continual.methods.sgp import Sgp
from reference_models.continual.methods.si import Si
from reference_models.continual.methods.vqg_replay import VqgReplay
from reference_models.interfaces.method import Method

METHODS: dict[str, type[Method]] = {
    "sgp": Sgp,
    "finetune": Method,
    "ewc": Ewc,
    "mas": Mas,
    "lamol-m": LamolM,
    "vqg-replay": VqgReplay,
    "real-rnd": RealRnd,
    "real-kmeans": RealKmeans,
    "lwf": Lwf,
    "der++": DerPlusPlus,
    "question-replay": QuestionReplay,
    "o-lora": OLora,
    "reg-lora": RegLora,
    "moe-lora": MoeLora,
    "routed-lora": RoutedLora,
    "ridge": Ridge,
    "offline": Offline,
    "agem": Agem,
    "si": Si,
}
