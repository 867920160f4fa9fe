"""The registered model: a query-based detector, with or without slots."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn

from cgsa.errors import UserError, check_choice
from cgsa.geometry import cxcywh_to_xyxy
from cgsa.modeling.base import DetectionModel, Found
from cgsa.modeling.detector import Detector, DetectorOutput, Targets
from cgsa.modeling.duplicates import merge_duplicates
from cgsa.modeling.hub import HubDetector, can_refine
from cgsa.modeling.lens import Lens
from cgsa.modeling.rtdetr.model import RTDETR
from cgsa.modeling.slots.fusion import QueryFusion
from cgsa.modeling.slots.hierarchy import GuidedSlotHierarchy, SlotHierarchy, Slots
from cgsa.modeling.slots.tokens import Maps, TokenEncoder, build_token_encoder


class HSA(nn.Module):
    """Hierarchical Slot Awareness: from an image or its backbone features to slots."""

    def __init__(self, *, tokens: TokenEncoder, hierarchy: SlotHierarchy, weight: float) -> None:
        super().__init__()
        self.tokens = tokens
        self.hierarchy = hierarchy
        self.weight = weight

    def forward(self, images: Maps, features: Maps, reconstruct: bool) -> Slots:
        return self.hierarchy(self.tokens(images, features), reconstruct)

    def losses(self, slots: Slots) -> dict[str, Tensor]:
        return {"loss_rec": self.weight * self.hierarchy.loss(slots)}


@META_ARCH_REGISTRY.register()
class SlotAwareDetector(DetectionModel):
    duplicate_share: Tensor  # how much silenced duplicates add to a score; it goes with the weights

    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        hsa: HSA | None = None,
        lens: Lens | None = None,
        every_class: bool = False,
        duplicate_iou: float = 1.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.detector = detector
        self.hsa = hsa
        self.lens = lens
        self.one_class_per_query = detector.exclusive_classes and not every_class
        self.duplicate_iou = duplicate_iou
        self.register_buffer("duplicate_share", torch.zeros(()))
        self.register_load_state_dict_pre_hook(_default_duplicate_share)
        if hsa is not None:
            self.fusion = QueryFusion(
                slots=hsa.hierarchy.num_slots,
                slot_width=hsa.hierarchy.width,
                queries=detector.num_queries,
                query_width=detector.query_width,
            )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        detector = _build_detector(cfg)
        hsa = None
        if cfg.MODEL.HSA.ENABLED:
            tokens = build_token_encoder(cfg, detector.feature_width)
            kind = GuidedSlotHierarchy if cfg.MODEL.HSA.GUIDED else SlotHierarchy
            hierarchy = kind(cfg, tokens.grid, tokens.width)
            hsa = HSA(tokens=tokens, hierarchy=hierarchy, weight=cfg.MODEL.HSA.LOSS_WEIGHT)
        return super().from_config(cfg) | {
            "detector": detector,
            "hsa": hsa,
            "lens": Lens() if cfg.MODEL.LENS else None,
            "every_class": cfg.MODEL.EVERY_CLASS_OF_QUERY,
            "duplicate_iou": cfg.MODEL.DUPLICATE_IOU,
        }

    @property
    def pretrained_backbone(self) -> nn.Module:
        return self.detector.pretrained_backbone

    def run(
        self, images: Maps, targets: Sequence[Targets] | None = None, reconstruct: bool = False
    ) -> tuple[DetectorOutput, Slots]:
        """Prepared images to raw queries and slots. Classes are numbered as in `class_names`."""
        slots = Slots()

        def query_offsets(features: Maps) -> Tensor:
            nonlocal slots
            assert self.hsa is not None
            slots = self.hsa(images, features, reconstruct or targets is not None)
            return self.fusion(slots.vectors[-1])

        if targets is not None:
            targets = [replace(one, classes=self.head_rows[one.classes]) for one in targets]
        if (lens := self.lens) is not None:
            images = lens(images) if isinstance(images, Tensor) else [*map(lens, images)]
            targets = targets and [replace(one, boxes=lens.to_canvas(one.boxes)) for one in targets]
        output = self.detector(images, targets, query_offsets if self.hsa else None)
        if lens is not None:
            output = lens.undo(output)
        output.probabilities = output.probabilities.index_select(-1, self.head_rows)
        output.heads.logits = output.heads.logits.index_select(-1, self.head_rows)
        if self.hsa is not None and slots.reconstructions:
            output.losses |= self.hsa.losses(slots)
        return output, slots

    def losses(self, images: Sequence[Tensor], objects: Sequence[Instances]) -> dict[str, Tensor]:
        return self.run(images, [Targets.from_instances(one) for one in objects])[0].losses

    def detect(self, images: Tensor) -> Sequence[Found]:
        return self.best_detections(self.run(images)[0]).unbind()

    def best_detections(self, output: DetectorOutput) -> Found:
        """Of a whole batch."""
        if self.one_class_per_query:
            scores, classes = output.probabilities.max(-1)
            scores, queries = scores.topk(min(self.max_detections, scores.shape[1]))
            classes = classes.gather(1, queries)
        else:
            scores = output.probabilities.flatten(1)
            scores, pairs = scores.topk(min(self.max_detections, scores.shape[1]))
            queries, classes = pairs // len(self.class_names), pairs % len(self.class_names)
        boxes = output.boxes.gather(1, queries[..., None].expand(-1, -1, 4))
        found = Found(cxcywh_to_xyxy(boxes), scores, classes)
        if self.duplicate_iou < 1:
            return merge_duplicates(found, self.duplicate_iou, self.duplicate_share)
        return found


def _default_duplicate_share(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Not every checkpoint has one."""
    state.setdefault(f"{prefix}duplicate_share", torch.zeros(()))


def _build_detector(cfg: CfgNode) -> Detector:
    check_choice("MODEL.DETECTOR", cfg.MODEL.DETECTOR, ["rtdetr", "hub"])
    if cfg.MODEL.REFINE_BOXES and not can_refine(cfg):
        raise UserError(
            "MODEL.REFINE_BOXES needs DETR or Conditional DETR, with 3 or more backbone maps"
        )
    return RTDETR(cfg) if cfg.MODEL.DETECTOR == "rtdetr" else HubDetector(cfg)
