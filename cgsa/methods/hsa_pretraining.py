"""Stage 0: the slots alone learn to rebuild the tokens of any unlabelled images."""

from typing import Any

from detectron2.config import CfgNode, configurable
from torch import Tensor

from cgsa.data.loader import Batch, Stream
from cgsa.data.views import WeakView
from cgsa.methods.base import Method, TrainingData
from cgsa.modeling import DetectionModel, SlotAwareDetector
from cgsa.modeling.slots.tokens import ViTTokens


class HSAPretraining(Method):
    role = "slots"
    student: SlotAwareDetector

    @configurable
    def __init__(self, *, view: WeakView, **common: Any) -> None:
        super().__init__(**common)
        self.view = view
        self.student.detector.requires_grad_(False)
        self.student.fusion.requires_grad_(False)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, student: DetectionModel, data: TrainingData
    ) -> dict[str, Any]:
        view = WeakView(resize=student.resize, flip=cfg.INPUT.FLIP)
        return super().from_config(cfg, student, data) | {"view": view}

    def streams(self, step: int) -> dict[str, Stream]:
        return {"images": Stream(self.data.unlabelled, self.view)}

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        images = self.student.prepare([entry["image"] for entry in batch["images"]])
        hsa = self.student.hsa
        assert hsa is not None
        if isinstance(hsa.tokens, ViTTokens):
            return hsa.losses(hsa(images, features=(), reconstruct=True))
        self.student.detector.eval()
        return hsa.losses(self.student.run(images, reconstruct=True)[1])
