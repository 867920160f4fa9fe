#!/usr/bin/env python
"""How good an SSAL run's pseudo-labels and tiles were, judged afterwards by target labels."""

import argparse
import json
from pathlib import Path

from cgsa.checkpoint.stored import read_torch_file
from cgsa.console import console
from cgsa.data.catalog import image_files, load_dataset
from cgsa.data.samples import training_samples
from cgsa.engine.folder import FINAL_NAME
from cgsa.engine.inputs import kept_class_names
from cgsa.errors import UserError, exit_on_user_error
from cgsa.methods.ssal.analysis import judge_round
from cgsa.methods.ssal.tiles import TileView
from cgsa.settings import load_config


def main(run: Path, data: str) -> None:
    cfg = load_config(run / "config.yaml")
    if cfg.METHOD != "ssal":
        raise UserError(f"{run} is not an SSAL run")
    files = [file for name in cfg.DATASETS.TRAIN for file in image_files(name)]
    truth = training_samples(load_dataset(data, "train"), kept_class_names(cfg))
    rounds = read_torch_file(run / FINAL_NAME)["method"]["_extra_state"]
    tiles = TileView.from_config(cfg, "centred")
    for number, mined in rounds.items():
        console.print(json.dumps({"round": number} | judge_round(mined, files, truth, tiles)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's OUTPUT_DIR")
    parser.add_argument("--data", required=True, help="labels of the images that it adapted to")
    args = parser.parse_args()
    exit_on_user_error(main, args.run, args.data)
