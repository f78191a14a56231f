"""One file per method, named as in the paper."""

from reference_models.continual.method import Method
from reference_models.continual.methods.ewc import Ewc
from reference_models.continual.methods.lamol_m import LamolM
from reference_models.continual.methods.mas import Mas
from reference_models.continual.methods.offline import Offline
from reference_models.continual.methods.real_kmeans import RealKmeans
from reference_models.continual.methods.real_rnd import RealRnd
from reference_models.continual.methods.sgp import Sgp
from reference_models.continual.methods.vqg_replay import VqgReplay

METHODS: dict[str, type[Method]] = {
    "sgp": Sgp,
    "finetune": Method,
    "ewc": Ewc,
    "mas": Mas,
    "lamol-m": LamolM,
    "vqg-replay": VqgReplay,
    "real-rnd": RealRnd,
    "real-kmeans": RealKmeans,
    "offline": Offline,
}
