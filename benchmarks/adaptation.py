#!/usr/bin/env python
"""Run `cgsa adapt` with its defaults on real data, and print a line of JSON for each task.

Labels only score: the source model, every candidate and the result.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from typing import Any

import cgsa
from cgsa.checkpoint.stored import read_torch_file
from cgsa.data.images import find_images
from cgsa.data.samples import spread
from cgsa.errors import UserError, exit_on_user_error
from cgsa.visualization.charts import read_curves

FEW_IMAGES = 20
# The target of each task on blood cells, and the settings that it overrules.
CELL_TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "bccd": ("bccd", {}),
    "raabin": ("raabin", {}),
    "same": ("pbc", {}),
    "few": ("bccd", {}),
    "collapse": (
        "bccd",
        {
            "ADAPT.TEACHER": "ema",
            "ADAPT.THRESHOLD.HIGH": 0.1,
            "ADAPT.THRESHOLD.LOW": 0.1,
            "SOLVER.BASE_LR": 5e-4,
        },
    ),
}


def adapt(task: str, args: argparse.Namespace, settings: dict[str, Any], **job: Any) -> Any:
    folder, started = args.output / task, time.perf_counter()
    settings = settings | {"TEST.CANDIDATES": args.candidates}
    cgsa.adapt(output=folder, minutes=args.minutes, settings=settings, **job)
    health = read_torch_file(folder / "model_final.pth")["health"]
    before, after = (
        json.loads((folder / name / "scores.json").read_bytes())
        for name in ("inference_start", "inference")
    )
    figures = {
        "task": task,
        "minutes_with_scoring": (time.perf_counter() - started) / 60,
        "source": {"AP50": before["AP50"], **before["per_class_AP50"]},
        "result": {"AP50": after["AP50"], **after["per_class_AP50"]},
        "chosen_step": health["kept_step"],
        "stopped": health["stop_reason"],
        "health": {step: resampled[0] for step, resampled in health["candidates"]},
    }
    if args.candidates:
        curves = read_curves(folder)
        scores = {step + 1: curves["bbox/AP50"][step] for step in curves.get("health", ())}
        best = max([before["AP50"], after["AP50"], *scores.values()])  # a refit is no candidate
        figures |= {"candidates": scores, "under_best": best - after["AP50"]}
        figures["candidates_by_class"] = {
            name: [curves[f"bbox/AP50-{name}"][step - 1] for step in scores]
            for name, score in after["per_class_AP50"].items()
            if score is not None
        }
    return figures


def on_cells(task: str, args: argparse.Namespace) -> Any:
    labels, (target, settings) = args.cells / "annotations", CELL_TASKS[task]
    source = args.source or cgsa.train(labels / "pbc_train.json", args.output / "source")
    images = args.cells / "images" / f"{target}_train"
    if task == "few":
        files, images = spread(find_images(images), FEW_IMAGES), args.output / "few_images"
        images.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copy(file, images)
    val = labels / f"{target}_val.json"
    figures = adapt(task, args, settings, model=source, images=images, val=val)
    if task == "raabin":  # its val split has only 7 platelets
        both = join([labels / "raabin_train.json", val], args.output / "raabin_all.json")
        for key, model in [("source", source), ("result", args.output / task)]:
            scores = cgsa.evaluate(model, both, images=args.cells / "images")
            figures[key]["platelet_train_and_val"] = scores.per_class_ap50["platelet"]
    return figures


def at_night(args: argparse.Namespace) -> Any:
    return adapt(
        "night",
        args,
        {},
        model="facebook/detr-resnet-50",
        classes=["person", "car", "truck", "bus"],
        size=360,
        images=args.bdd / "images/night_train",
        val=args.bdd / "annotations/night_val.json",
    )


def join(files: list[Path], joined: Path) -> Path:
    """COCO files with the same categories, as one."""
    parts = [json.loads(file.read_bytes()) for file in files]
    images, objects = [], []
    for number, part in enumerate(parts):
        images += [one | {"id": f"{number}/{one['id']}"} for one in part["images"]]
        objects += [x | {"image_id": f"{number}/{x['image_id']}"} for x in part["annotations"]]
    joined.write_text(json.dumps(parts[0] | {"images": images, "annotations": objects}))
    return joined


def main(args: argparse.Namespace) -> None:
    for task in args.tasks:
        if (args.bdd if task == "night" else args.cells) is None:
            raise UserError(f"{task} needs {'--bdd' if task == 'night' else '--cells'}")
    for task in args.tasks:
        figures = at_night(args) if task == "night" else on_cells(task, args)
        rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 1))
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=Path, help="holds annotations/ and images/")
    parser.add_argument("--bdd", type=Path, help="the same, of the night task")
    parser.add_argument("--source", type=Path, help="a model of pbc; default: train one")
    parser.add_argument("--output", type=Path, default=Path("output/benchmarks"))
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument(
        "--no-candidates", dest="candidates", action="store_false", help="score only the result"
    )
    tasks = [*CELL_TASKS, "night"]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    exit_on_user_error(main, parser.parse_args())
