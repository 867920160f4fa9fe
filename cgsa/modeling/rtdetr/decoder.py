"""RT-DETR's query selection and its decoder with iterative box refinement.

B images, S encoder tokens, Q queries, C classes, L layers. Boxes are (cx, cy, w, h) in 0..1.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from cgsa.modeling.detector import Predictions
from cgsa.modeling.layers import MLP, Fp32Linear, SelfAttention
from cgsa.modeling.rtdetr.deformable import DeformableAttention

CLASS_PRIOR = 0.01


def class_head(width: int, classes: int) -> nn.Linear:
    head = Fp32Linear(width, classes)
    nn.init.constant_(head.bias, math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))
    return head


def box_head(width: int) -> MLP:
    return MLP(width, width, width, 4, fp32_layer=2).start_at_zero()


def inverse_sigmoid(values: Tensor) -> Tensor:
    return (values.clamp(min=1e-5) / (1 - values).clamp(min=1e-5)).log()


def grid_anchors(maps: Sequence[Tensor]) -> Tensor:
    """(S, 4): a box on every cell, twice as large at each level."""
    anchors = []
    for level, features in enumerate(maps):
        height, width = features.shape[1:3]
        cells = torch.arange(height * width, device=features.device)
        x, y = (cells % width + 0.5) / width, (cells // width + 0.5) / height
        side = torch.full_like(x, 0.05 * 2**level)
        anchors.append(torch.stack([x, y, side, side], 1))
    return torch.cat(anchors)


class QuerySelection(nn.Module):
    """The best-scoring encoder tokens become the object queries."""

    def __init__(self, *, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.embed = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.class_head = class_head(width, classes)
        self.box_head = box_head(width)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Predictions]:
        anchors = grid_anchors(maps)
        inside = ((anchors > 0.01) & (anchors < 0.99)).all(-1, keepdim=True)
        anchor_logits = torch.where(inside, inverse_sigmoid(anchors), 1e4)
        tokens = torch.cat([features.flatten(1, 2) for features in maps], 1) * inside
        # Only the winners have a gradient, so the ranking is made on detached scores.
        scores = self.class_head(self.embed(tokens.detach())).detach().amax(-1)
        best = scores.topk(min(self.queries, tokens.shape[1])).indices
        winners = tokens.gather(1, best[..., None].expand(-1, -1, tokens.shape[-1]))
        content = self.embed(winners).float()
        boxes = (self.box_head(content) + anchor_logits[best]).sigmoid()
        return content.detach(), Predictions(self.class_head(content)[None], boxes[None])


class DecoderLayer(nn.Module):
    def __init__(
        self, *, width: int, heads: int, hidden: int, classes: int, sampler: DeformableAttention
    ) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.sampler = sampler
        self.sampler_norm = nn.LayerNorm(width)
        self.mlp = MLP(width, hidden, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.class_head = class_head(width, classes)
        self.box_head = box_head(width)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor,
        boxes: Tensor,
        maps: Sequence[Tensor],
        visible: Tensor | None,
    ) -> Tensor:
        queries = self.attention_norm(queries + self.attention(queries, positions, visible))
        queries = self.sampler_norm(queries + self.sampler(queries + positions, boxes, maps))
        return self.mlp_norm(queries + self.mlp(queries))


class Decoder(nn.Module):
    def __init__(self, *, width: int, depth: int, make_layer: Callable[[], DecoderLayer]) -> None:
        super().__init__()
        self.box_embedding = MLP(4, 2 * width, width, fp32_layer=0)
        self.layers = nn.ModuleList(make_layer() for _ in range(depth))

    def forward(
        self, queries: Tensor, boxes: Tensor, maps: Sequence[Tensor], visible: Tensor | None
    ) -> tuple[Tensor, Predictions]:
        """The last layer's queries and every layer's predictions."""
        all_logits, all_boxes = [], []
        for layer in self.layers:
            assert isinstance(layer, DecoderLayer)
            reference = boxes.detach()
            queries = layer(queries, self.box_embedding(reference), reference, maps, visible)
            change = layer.box_head(queries)
            # Equal in value: the loss also reaches the layer before, but none further back.
            all_boxes.append((change + inverse_sigmoid(boxes)).sigmoid())
            boxes = (change + inverse_sigmoid(reference)).sigmoid()
            all_logits.append(layer.class_head(queries))
        return queries, Predictions(torch.stack(all_logits), torch.stack(all_boxes))
