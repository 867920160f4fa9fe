#!/usr/bin/env python
"""What slots and contrast add to a mean teacher, from pbc to bccd, as a Markdown table.

Every arm takes the same steps from the same source model, and delivers its last average. Finished
runs in the output folder are reused, so seeds can be shared out among processes.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import cgsa
from cgsa.errors import exit_on_user_error
from cgsa.visualization.charts import read_curves

PLAIN = {"ADAPT.TEACHER": "ema", "HEALTH.ENABLED": False, "MODEL.HSA.FINE_TOKEN_SHARE": 1.0}
ARMS: dict[str, dict[str, Any]] = {
    "teacher": {"MODEL.HSA.ENABLED": False},
    "hsa": {"ADAPT.CONTRAST.ENABLED": False},
    "cgsc": {},
    "sampled": {"MODEL.HSA.FINE_TOKEN_SHARE": 0.25},
}
DIAGNOSTICS = ("loss_rec", "cosine_margin", "mask_contraction")
LAST_ENTRIES = 5  # of metrics.json, averaged


def run_arm(arm: str, seed: int, source: Path, args: argparse.Namespace) -> dict[str, float]:
    labels, folder = args.cells / "annotations", args.output / f"{arm}_{seed}"
    common: dict[str, Any] = {"steps": args.steps, "val": labels / "bccd_val.json"}
    settings: dict[str, Any] = {"SEED": seed, "TEST.AT_START": False}
    scores = folder / "inference/scores.json"
    if not scores.is_file() and arm == "oracle":
        cgsa.train(labels / "bccd_train.json", folder, model=source, settings=settings, **common)
    elif not scores.is_file():
        settings = settings | PLAIN | ARMS[arm]
        cgsa.adapt(source, args.cells / "images/bccd_train", folder, settings=settings, **common)
    curves, result = read_curves(folder), json.loads(scores.read_bytes())
    return {"AP50": result["AP50"], "AP": result["AP"]} | {
        name: statistics.mean([*curves[name].values()][-LAST_ENTRIES:])
        for name in DIAGNOSTICS
        if name in curves
    }


def cell(runs: list[dict[str, float]], name: str) -> str:
    if name not in runs[0]:
        return ""
    values, digits = [run[name] for run in runs], 3 if name in DIAGNOSTICS else 1
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"


def main(args: argparse.Namespace) -> None:
    labels = args.cells / "annotations"
    source = args.source or cgsa.train(labels / "pbc_train.json", args.output / "source")
    start = cgsa.evaluate(source, labels / "bccd_val.json")
    table = {"source": [{"AP50": start.ap50, "AP": start.summary["AP"] or 0.0}]}
    table |= {arm: [run_arm(arm, seed, source, args) for seed in args.seeds] for arm in args.arms}
    columns = ("AP50", "AP", *DIAGNOSTICS)
    print(f"| Arm | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for arm, runs in table.items():
        print(f"| {arm} | {' | '.join(cell(runs, name) for name in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=Path, required=True, help="holds annotations/ and images/")
    parser.add_argument("--source", type=Path, help="a model of pbc; default: train one")
    parser.add_argument("--output", type=Path, default=Path("output/benchmarks"))
    parser.add_argument("--arms", nargs="+", choices=[*ARMS, "oracle"], default=[*ARMS, "oracle"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=300)
    exit_on_user_error(main, parser.parse_args())
