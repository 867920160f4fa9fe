"""FCOS with channel dropout between its pyramid and its head."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import FPN, META_ARCH_REGISTRY, build_backbone
from detectron2.modeling.backbone.fpn import LastLevelP6P7
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import batched_nms

from cgsa.errors import UserError
from cgsa.geometry import COARSEST_STRIDE
from cgsa.modeling.base import DetectionModel, Found
from cgsa.modeling.fcos.head import DensePredictions, FCOSHead, corners
from cgsa.modeling.fcos.loss import fcos_losses
from cgsa.precision import full_precision

IMAGENET_MEAN = 0.45  # as padding, this is near zero once a backbone has normalised it


class CoarsestLevels(LastLevelP6P7):
    """P6 and P7 in fp32: on a CPU, a strided bf16 convolution fails on a map one cell wide."""

    def forward(self, p5: Tensor) -> list[Tensor]:
        with full_precision(p5.device):
            return [level.to(p5.dtype) for level in super().forward(p5.float())]


@META_ARCH_REGISTRY.register()
class DropoutFCOS(DetectionModel):
    @configurable
    def __init__(
        self,
        *,
        pyramid: FPN,
        head: FCOSHead,
        dropout: float = 0.1,
        min_probability: float = 0.05,
        candidates_per_level: int = 1000,
        nms_iou: float = 0.6,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.pyramid, self.head, self.dropout = pyramid, head, dropout
        self.min_probability, self.nms_iou = min_probability, nms_iou
        self.candidates_per_level = candidates_per_level

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node, backbone = cfg.MODEL.FCOS, build_backbone(cfg)
        if cfg.MODEL.HSA.ENABLED:
            raise UserError("FCOS has no queries for slots to act on: set MODEL.HSA.ENABLED False")
        coarsest = CoarsestLevels(node.WIDTH, node.WIDTH, "p5")
        classes = len(cfg.MODEL.CLASS_NAMES)
        return super().from_config(cfg) | {
            "pyramid": FPN(backbone, list(backbone.output_shape()), node.WIDTH, top_block=coarsest),
            "head": FCOSHead(
                width=node.WIDTH, depth=node.CONVS, classes=classes, stride_units=node.STRIDE_UNITS
            ),
            "dropout": node.DROPOUT,
            "min_probability": node.MIN_PROBABILITY,
            "candidates_per_level": node.CANDIDATES_PER_LEVEL,
            "nms_iou": node.NMS,
        }

    @property
    def pretrained_backbone(self) -> nn.Module:
        return self.pyramid.bottom_up

    def features(self, images: Sequence[Tensor]) -> list[Tensor]:
        """P3 to P7 of prepared images."""
        batch = ImageList.from_tensors(list(images), COARSEST_STRIDE, IMAGENET_MEAN).tensor
        return list(self.pyramid(batch.contiguous(memory_format=torch.channels_last)).values())

    def predict(self, features: Sequence[Tensor], *, dropout: bool) -> DensePredictions:
        dense = self.head([F.dropout2d(level, self.dropout, dropout) for level in features])
        dense.logits = dense.logits.index_select(-1, self.head_rows)
        return dense

    def losses(self, images: Sequence[Tensor], objects: Sequence[Instances]) -> dict[str, Tensor]:
        return self.losses_from(self.features(images), images, objects)

    def losses_from(
        self,
        features: Sequence[Tensor],
        images: Sequence[Tensor],
        objects: Sequence[Instances],
        *,
        positives_only: bool = False,
    ) -> dict[str, Tensor]:
        scaled = [_rescaled(one, image) for one, image in zip(objects, images, strict=True)]
        dense = self.predict(features, dropout=True)
        return fcos_losses(dense, scaled, positives_only=positives_only)

    def detect(self, images: Tensor) -> Sequence[Found]:
        return self.decode(self.predict(self.features(list(images)), dropout=False), images[0])

    def sample(self, image: Tensor, passes: int) -> Sequence[Found]:
        """Monte-Carlo dropout: the backbone runs once, and the head once on a batch of `passes`."""
        copies = [
            level.expand(passes, -1, -1, -1).contiguous(memory_format=torch.channels_last)
            for level in self.features([image])
        ]
        return self.decode(self.predict(copies, dropout=True), image)

    def decode(self, dense: DensePredictions, image: Tensor) -> list[Found]:
        """Every element of the batch has the size of `image`."""
        probabilities = dense.logits.sigmoid()
        scores = (probabilities * dense.centerness.sigmoid()[..., None]).sqrt()
        scores = scores * (probabilities > self.min_probability)
        classes, start, tops, pairs = scores.shape[-1], 0, [], []
        for level in scores.split(dense.level_sizes, 1):
            top = level.flatten(1).topk(min(self.candidates_per_level, level[0].numel()))
            tops.append(top.values)
            pairs.append(top.indices + start)
            start += level[0].numel()

        height, width = image.shape[-2:]
        size, results = scores.new_tensor([width, height] * 2), []
        for distances, score, pair in zip(
            dense.distances, torch.cat(tops, 1), torch.cat(pairs, 1), strict=True
        ):
            score, pair = score[score > 0], pair[score > 0]
            location, label = pair // classes, pair % classes
            boxes = (corners(dense.locations[location], distances[location]) / size).clamp(0, 1)
            kept = batched_nms(boxes, score, label, self.nms_iou)[: self.max_detections]
            results.append(Found(boxes[kept], score[kept], label[kept]))
        return results


def _rescaled(objects: Instances, image: Tensor) -> Instances:
    (height, width), (old_height, old_width) = image.shape[-2:], objects.image_size
    boxes = objects.gt_boxes.clone()
    boxes.scale(width / old_width, height / old_height)
    return Instances((height, width), gt_boxes=boxes, gt_classes=objects.gt_classes)
