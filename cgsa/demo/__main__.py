"""Train on drawn street scenes, then adapt to foggy ones without their labels."""

import argparse
from pathlib import Path

from cgsa.console import console
from cgsa.data.images import find_images, read_image
from cgsa.demo.scenes import write_scenes
from cgsa.engine.run import Run
from cgsa.errors import exit_on_user_error
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.scoring import Scores
from cgsa.predictor import load
from cgsa.settings import Settings, apply, load_config, pairs, shipped_config
from cgsa.visualization import pictures

EXAMPLES, PICTURE_WIDTH, SHOWN_SCORE = 4, 480, 0.4


def demonstrate(folder: Path, options: list[str], scenes: int) -> None:
    console.print("The scenes in this demo are drawn by a program; they are not photographs.")
    data = folder / "scenes"
    clear = write_scenes(data / "clear", scenes, foggy=False, seed=1)
    fog = write_scenes(data / "fog", scenes // 3, foggy=True, seed=2, labelled=False)
    clear_test = write_scenes(data / "clear_test", scenes // 10, foggy=False, seed=3)
    fog_test = write_scenes(data / "fog_test", scenes // 10, foggy=True, seed=4)

    def stage(name: str, settings: Settings) -> list[Scores]:
        cfg = load_config(shipped_config(f"demo/{name}.yaml"))
        apply(cfg, {"OUTPUT_DIR": folder / name, **settings, **pairs(options)})
        return Run(cfg, resume=True).train(how_to_go_on="run the demo again to go on")

    console.print("\n1. Training a source model on labelled clear scenes")
    tests = (str(clear_test), str(fog_test))
    in_clear, before = stage("source", {"DATASETS.TRAIN": clear, "DATASETS.TEST": tests})
    console.print("\n2. Adapting it to foggy scenes, without labels")
    inputs = {"DATASETS.TRAIN": fog, "DATASETS.TEST": fog_test, "MODEL.WEIGHTS": folder / "source"}
    (after,) = stage("adapt", inputs)

    draw_examples(folder, find_images(data / "fog_test")[:EXAMPLES])
    console.print(f"\nAP50 on drawn clear scenes, source model:  {in_clear.ap50:5.1f}")
    console.print(f"AP50 on drawn foggy scenes, before:        {before.ap50:5.1f}")
    console.print(f"AP50 on drawn foggy scenes, after:         {after.ap50:5.1f}")
    console.print(f"Pictures: {folder / 'before_after.jpg'} and {folder / 'slots.jpg'}")


def draw_examples(folder: Path, files: list[str]) -> None:
    source, adapted = (load(folder / name, min_score=SHOWN_SCORE) for name in ("source", "adapt"))
    comparisons = []
    for file in files:
        image = read_image(file)
        drawn = [
            pictures.draw_detections(
                image, Detections.from_instances(one(file)), one.class_names, PICTURE_WIDTH
            )
            for one in (source, adapted)
        ]
        comparisons.append(pictures.side_by_side(drawn))
    pictures.save_jpeg(folder / "before_after.jpg", pictures.stacked(comparisons))
    pictures.save_jpeg(folder / "slots.jpg", pictures.slot_sheet(adapted.model, files))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m cgsa.demo", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/demo"))
    parser.add_argument("--scenes", type=int, default=1200, help="how many labelled ones to draw")
    parser.add_argument("options", nargs="*", metavar="KEY VALUE", help="settings for both stages")
    args = parser.parse_args()
    exit_on_user_error(demonstrate, args.output, args.options, max(args.scenes, 10))
