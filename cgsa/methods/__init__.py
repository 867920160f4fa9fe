"""Ways of learning, by the name that `METHOD` gives them."""

from typing import Any

from detectron2.config import CfgNode

from cgsa.methods.base import Method, TrainingData
from cgsa.methods.cgsa.method import CGSA
from cgsa.methods.hsa_pretraining import HSAPretraining
from cgsa.methods.ssal.method import SSAL
from cgsa.methods.supervised import Supervised
from cgsa.modeling import DetectionModel

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "hsa_pretraining": HSAPretraining,
    "cgsa": CGSA,
    "ssal": SSAL,
}

__all__ = ["METHODS", "Method", "TrainingData", "build_method"]


def build_method(cfg: CfgNode, student: DetectionModel, data: TrainingData) -> Method:
    configurable: Any = METHODS[cfg.METHOD]
    return configurable(cfg, student, data)
