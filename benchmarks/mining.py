#!/usr/bin/env python
"""Time SSAL's mining of one image against as many full passes, with FCOS on ResNet-101."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from detectron2.modeling import build_model

from cgsa.memory import keep_freed_memory
from cgsa.methods.ssal.mining import Miner
from cgsa.settings import load_config


def seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        action()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


@torch.no_grad()
def main(args: argparse.Namespace) -> None:
    keep_freed_memory()
    cfg = load_config("cgsa://ssal/dagger_clipart.yaml")
    cfg.MODEL.CLASS_NAMES = [f"class {number}" for number in range(20)]
    model, miner = build_model(cfg).eval(), Miner.from_config(cfg)
    # Random weights find nothing; this fills every pass to its 100 detections.
    model.head.class_head.bias.zero_()
    image = torch.randint(256, (3, args.height, args.width), dtype=torch.uint8)
    mining = seconds(lambda: miner.mine_image(model, image, 0), args.repeats)
    full = miner.passes * seconds(lambda: model([{"image": image}]), 2 * args.repeats)
    result = {"mining_s": mining, "full_passes_s": full, "ratio": mining / full}
    print(json.dumps(vars(args) | {key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=800)
    parser.add_argument("--width", type=int, default=1066)
    parser.add_argument("--repeats", type=int, default=2)
    main(parser.parse_args())
