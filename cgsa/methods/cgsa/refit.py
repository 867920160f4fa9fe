"""Fitting the last class head to a committee's scores, on many images at once.

Steps on small batches leave the order of a rare class's objects to chance.
N queries of all images, D their width, C classes.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from cgsa.committee.opinion import SAME_OBJECT_IOU, Opinion
from cgsa.committee.polling import BATCH
from cgsa.data.inference import map_images
from cgsa.evaluation.matching import claimed_columns
from cgsa.geometry import cxcywh_to_xyxy
from cgsa.modeling import SlotAwareDetector
from cgsa.modeling.base import Inputs, evaluating
from cgsa.precision import autocast

PENALTY = 0.005  # on the squared change, against the squared errors of all images together
ITERATIONS = 200


class Evidence(NamedTuple):
    queries: Tensor  # (N, D)
    leaders: Tensor  # (N,): the surest query that each is a duplicate of, or its own index
    wanted: Tensor  # (N, C): what a leader should score with its duplicates; 0 for the others


def refit(model: SlotAwareDetector, labels: Mapping[str, Opinion]) -> None:
    """Change the `class_head` of the model's detector. `labels` are by file."""
    head = model.detector.class_head
    assert head is not None

    def read(batch: Inputs) -> Iterator[Evidence]:
        images = [entry["image"] for entry in batch]
        with evaluating(model), autocast(model.precision, model.device):
            output, _ = model.run(model.prepare(images))
        orders = output.probabilities.amax(-1).argsort(descending=True)
        for index, (entry, order) in enumerate(zip(batch, orders, strict=True)):
            height, width = entry["image"].shape[-2:]
            shares = cxcywh_to_xyxy(output.boxes[index, order]).cpu()
            boxes, label = shares * torch.tensor([width, height] * 2), labels[entry["file_name"]]
            groups = group_queries(boxes, label, model.duplicate_iou)
            yield Evidence(output.queries[index, order].float().cpu(), *groups)

    parts = map_images(read, list(labels), BATCH, "Refitting", skip_unreadable=True).values()
    starts = np.cumsum([0, *(len(one.queries) for one in parts)]).tolist()
    shifted = (
        one._replace(leaders=one.leaders + at) for one, at in zip(parts, starts[:-1], strict=True)
    )
    evidence = Evidence(*map(torch.cat, zip(*shifted, strict=True)))
    rows, weight, bias = model.head_rows, head.weight.data, head.bias.data
    # On the CPU, whose sums come out the same on every rank.
    fitted = fit_head(weight[rows].cpu(), bias[rows].cpu(), evidence, float(model.duplicate_share))
    weight[rows], bias[rows] = (values.to(model.device) for values in fitted)


def group_queries(boxes: Tensor, label: Opinion, duplicate_iou: float) -> tuple[Tensor, Tensor]:
    """`Evidence.leaders` and `.wanted` of one image's boxes in pixels, surest first."""
    leaders = (box_iou(boxes, boxes) > duplicate_iou).fill_diagonal_(True).byte().argmax(0)
    unique = leaders.unique()
    iou = box_iou(boxes[unique], torch.from_numpy(label.boxes)).nan_to_num()
    claimed = claimed_columns(iou.numpy(), SAME_OBJECT_IOU)
    wanted = torch.zeros(len(boxes), label.probabilities.shape[1])
    wanted[unique[claimed >= 0]] = torch.from_numpy(label.probabilities[claimed[claimed >= 0]])
    return leaders, wanted


def fit_head(
    weight: Tensor, bias: Tensor, evidence: Evidence, duplicate_share: float
) -> tuple[Tensor, Tensor]:
    """A (C, D) weight and its bias near the given ones, whose merged scores are those wanted."""
    queries, leaders, wanted = evidence
    shares = torch.where(leaders == torch.arange(len(leaders)), 1.0, duplicate_share)[:, None]
    # For each class: a stretch of its logits, a shift, and a change of its weights.
    change = torch.zeros(len(weight), 2 + weight.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def changed() -> tuple[Tensor, Tensor]:
        stretch = 1 + change[:, 0]
        added = change[:, 2:] * weight.shape[1] ** -0.5
        return stretch[:, None] * weight + added, stretch * bias + change[:, 1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        log_wrong = shares * F.logsigmoid(-F.linear(queries, *changed()))
        scores = -torch.zeros_like(wanted).index_add(0, leaders, log_wrong).expm1()
        # Squared scores, since the order of the surest decides precision and most are doubtful.
        error = F.mse_loss(scores.square(), wanted.square(), reduction="sum")
        total = error + PENALTY * change.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        return changed()
