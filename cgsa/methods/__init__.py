"""Ways of learning, by the name that `METHOD` gives them."""

from typing import Any

from detectron2.config import CfgNode

from cgsa.methods.base import Method, TrainingData
from cgsa.methods.cgsa.committee_teacher import CommitteeTeacher
from cgsa.methods.cgsa.mean_teacher import MeanTeacher
from cgsa.methods.hsa_pretraining import HSAPretraining
from cgsa.methods.ssal.method import SSAL
from cgsa.methods.supervised import Supervised
from cgsa.modeling import DetectionModel

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "hsa_pretraining": HSAPretraining,
    "cgsa": MeanTeacher,
    "ssal": SSAL,
}

__all__ = ["METHODS", "Method", "TrainingData", "build_method"]


def build_method(cfg: CfgNode, student: DetectionModel, data: TrainingData) -> Method:
    configurable: Any = METHODS[cfg.METHOD]
    if cfg.METHOD == "cgsa" and cfg.ADAPT.TEACHER == "committee":
        configurable = CommitteeTeacher
    return configurable(cfg, student, data)
