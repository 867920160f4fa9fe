"""RT-DETR. Versions 1 and 2 compute the same function; only v2 has discrete sampling."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone, build_backbone
from torch import Tensor, nn

from cgsa.modeling.detector import Detector, DetectorOutput, Predictions, QueryOffsets, Targets
from cgsa.modeling.layers import ConvNorm
from cgsa.modeling.rtdetr.criterion import Criterion
from cgsa.modeling.rtdetr.decoder import Decoder, DecoderLayer, QuerySelection
from cgsa.modeling.rtdetr.deformable import DeformableAttention
from cgsa.modeling.rtdetr.denoising import Denoiser, PaddedTargets
from cgsa.modeling.rtdetr.encoder import HybridEncoder
from cgsa.modeling.rtdetr.matcher import HungarianMatcher


class RTDETR(Detector):
    exclusive_classes = False

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        encoder: HybridEncoder,
        projections: Sequence[ConvNorm],
        selection: QuerySelection,
        denoiser: Denoiser,
        decoder: Decoder,
        criterion: Criterion,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.encoder = encoder
        self.projections = nn.ModuleList(projections)
        self.selection = selection
        self.denoiser = denoiser
        self.decoder = decoder
        self.criterion = criterion
        self.num_queries = selection.queries
        self.query_width = selection.class_head.in_features
        self.feature_width = backbone.output_shape()["res4"].channels

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node, classes = cfg.MODEL.RTDETR, len(cfg.MODEL.CLASS_NAMES)
        width, heads = node.WIDTH, node.HEADS
        backbone = build_backbone(cfg)
        channels = [shape.channels for shape in backbone.output_shape().values()]

        def make_layer() -> DecoderLayer:
            sampler = DeformableAttention(
                width=width,
                heads=heads,
                levels=len(channels),
                points=node.POINTS,
                discrete=node.DISCRETE_SAMPLING,
            )
            return DecoderLayer(
                width=width, heads=heads, hidden=node.HIDDEN, classes=classes, sampler=sampler
            )

        return {
            "backbone": backbone,
            "encoder": HybridEncoder(
                channels=channels,
                width=node.ENCODER_WIDTH,
                heads=heads,
                hidden=node.ENCODER_HIDDEN,
                fusion_width=node.FUSION_WIDTH,
            ),
            "projections": [ConvNorm(node.ENCODER_WIDTH, width, 1) for _ in channels],
            "selection": QuerySelection(width=width, classes=classes, queries=node.QUERIES),
            "denoiser": Denoiser(classes=classes, width=width, **_keywords(node.DENOISING)),
            "decoder": Decoder(width=width, depth=node.LAYERS, make_layer=make_layer),
            "criterion": Criterion(
                matcher=HungarianMatcher(**_keywords(node.MATCHER)), **_keywords(node.LOSS)
            ),
        }

    @property
    def pretrained_backbone(self) -> nn.Module:
        return self.backbone

    @property
    def class_head(self) -> nn.Linear:
        return cast(DecoderLayer, self.decoder.layers[-1]).class_head

    def forward(
        self,
        images: Tensor | Sequence[Tensor],
        targets: Sequence[Targets] | None = None,
        query_offsets: QueryOffsets | None = None,
    ) -> DetectorOutput:
        batch = images if isinstance(images, Tensor) else torch.stack(list(images))
        features = self.backbone(batch.contiguous(memory_format=torch.channels_last))
        encoded = self.encoder(list(features.values()))
        maps = [
            project(level).permute(0, 2, 3, 1)
            for project, level in zip(self.projections, encoded, strict=True)
        ]
        content, proposals = self.selection(maps)
        boxes, count = proposals.boxes[0].detach(), content.shape[1]
        if query_offsets is not None:
            content = content + query_offsets(features["res4"])[:, :count]

        if targets is None:
            queries, predictions = self.decoder(content, boxes, maps, None)
            return _output(queries, proposals.then(predictions))

        padded = PaddedTargets.stack(targets)
        noised = self.denoiser(padded)
        queries, both = self.decoder(
            torch.cat([noised.content, content], 1),
            torch.cat([noised.boxes, boxes], 1),
            maps,
            noised.visibility(count),
        )
        denoised, predictions = both.queries(slice(-count)), both.queries(slice(-count, None))
        output = _output(queries[:, -count:], proposals.then(predictions))
        output.losses = self.criterion(output.heads, denoised, noised.groups, padded)
        return output


def _output(queries: Tensor, heads: Predictions) -> DetectorOutput:
    return DetectorOutput(queries, heads.logits[-1].sigmoid(), heads.boxes[-1], heads)


def _keywords(node: CfgNode) -> dict[str, Any]:
    return {key.lower(): value for key, value in node.items()}
