"""Ways of learning, by the name that `METHOD` gives them."""

from cgsa.methods.base import Method, TrainingData
from cgsa.methods.cgsa.method import CGSA
from cgsa.methods.hsa_pretraining import HSAPretraining
from cgsa.methods.ssal.method import SSAL
from cgsa.methods.supervised import Supervised

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "hsa_pretraining": HSAPretraining,
    "cgsa": CGSA,
    "ssal": SSAL,
}

__all__ = ["METHODS", "Method", "TrainingData"]
