#!/usr/bin/env python
"""Time the real trainer step or predictor at the paper's size, and print one line of JSON.

Weights are random, and every image has 12 boxes. The teacher runs and its output is filtered as
usual, but random weights find nothing, so the 12 boxes stand in for its pseudo-labels.
"""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from cgsa.data.images import to_rgb
from cgsa.engine.trainer import Trainer
from cgsa.errors import exit_on_user_error
from cgsa.geometry import cxcywh_to_xyxy
from cgsa.memory import keep_freed_memory
from cgsa.methods import TrainingData
from cgsa.methods.cgsa.mean_teacher import MeanTeacher
from cgsa.methods.cgsa.pseudo_labels import PseudoLabels
from cgsa.methods.supervised import Supervised
from cgsa.precision import DTYPES, compute_dtype
from cgsa.predictor import Predictor
from cgsa.settings import apply, load_config, shipped_settings

SIDE, BOXES, CLASSES = 640, 12, 8
SLOTS: dict[str, Callable[[], Any]] = {
    "paper": dict,
    "fast": lambda: shipped_settings("fast_slots.yaml"),
    "none": lambda: {"MODEL.HSA.ENABLED": False},
}


def random_objects(device: torch.device) -> PseudoLabels:
    boxes, classes = torch.rand(BOXES, 4) * 0.3 + 0.2, torch.randint(CLASSES, (BOXES,))
    return PseudoLabels(boxes.to(device), classes.to(device), torch.ones(BOXES, device=device))


class TeacherWithTwelveBoxes(MeanTeacher):
    def pseudo_label(self, weak: Sequence[Tensor], threshold: float) -> list[PseudoLabels]:
        return [random_objects(self.student.device) for _ in super().pseudo_label(weak, threshold)]


def make_step(job: str, cfg: CfgNode, batch: int) -> Callable[[], object]:
    model = build_model(cfg)
    images = torch.randint(256, (batch, SIDE, SIDE, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    if job == "infer":
        predictor, arrays = Predictor(model), [to_rgb(image) for image in images]
        return lambda: predictor.batch(arrays)
    entries = []
    for image in images:
        objects = random_objects(torch.device("cpu"))
        boxes = Boxes(cxcywh_to_xyxy(objects.boxes) * SIDE)
        instances = Instances((SIDE, SIDE), gt_boxes=boxes, gt_classes=objects.classes)
        entries.append({"file_name": "", "image": image, "strong": image, "instances": instances})
    kind: Any = TeacherWithTwelveBoxes if job == "adapt" else Supervised
    trainer = Trainer(cfg, kind(cfg, model, TrainingData(unlabelled=[""] * 1000)))

    def step() -> None:
        with EventStorage() as trainer.storage:
            trainer.learn_from([{"source": entries, "target": entries}])
        assert trainer.skipped_in_a_row == 0, "a skipped step would flatter the time"
        trainer.iter += 1

    return step


def main(args: argparse.Namespace) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    cfg = load_config(f"cgsa://{'source_cityscapes' if args.job == 'source' else 'adapt_bdd'}.yaml")
    apply(cfg, SLOTS[args.slots]())
    if args.fine_token_share is None:
        command = load_config(f"cgsa://command/{'adapt' if args.job == 'adapt' else 'train'}.yaml")
        args.fine_token_share = command.MODEL.HSA.FINE_TOKEN_SHARE
    cfg.MODEL.PRECISION, cfg.MODEL.HSA.FINE_TOKEN_SHARE = args.precision, args.fine_token_share
    cfg.MODEL.DEVICE = args.device or cfg.MODEL.DEVICE
    cfg.INPUT.TRAIN_SCALES, cfg.SOLVER.MAX_ITER = [1.0], 10_000
    cfg.ADAPT.CONTRAST.SCORE_FLOOR = 0.0  # all 300 queries are matched: the dearest case
    device, step, seconds = torch.device(cfg.MODEL.DEVICE), make_step(args.job, cfg, args.batch), []
    for _ in range(1 + args.steps):
        started = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    dtype = compute_dtype(args.precision, device)
    result = {
        "device": device.type,
        "precision": next(name for name, one in DTYPES.items() if one == dtype),
        "exact": args.fine_token_share == 1,
        "s_per_image": round(statistics.median(seconds[1:]) / args.batch, 3),
        "peak_gb": round(peak / 1e9, 3),
    }
    print(json.dumps(vars(args) | result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["adapt", "source", "infer"])
    parser.add_argument("--precision", choices=["auto", *DTYPES], default="auto")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--device")
    parser.add_argument("--slots", choices=list(SLOTS), default="paper")
    parser.add_argument("--fine-token-share", type=float, help="1 is exact; default: the command's")
    exit_on_user_error(main, parser.parse_args())
