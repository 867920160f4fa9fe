"""Reading a run's training data, and settling the class names on the way."""

import math

from detectron2.config import CfgNode

from cgsa.checkpoint.initialise import StartingWeights
from cgsa.data.catalog import image_files, load_dataset
from cgsa.data.samples import spread, training_samples
from cgsa.errors import UserError
from cgsa.methods import METHODS, TrainingData
from cgsa.names import canonical, kept_rows

HELD_OUT_SHARE = 0.2


def load_training_data(cfg: CfgNode, weights: StartingWeights) -> TrainingData:
    supervised = METHODS[cfg.METHOD].reads_train_labels
    names = cfg.DATASETS.TRAIN if supervised else cfg.DATASETS.SOURCE
    datasets = [load_dataset(name, "train") for name in names]
    if supervised and not cfg.MODEL.CLASS_NAMES:
        spellings: dict[str, str] = {}
        for name in (name for dataset in datasets for name in dataset.class_names):
            spellings.setdefault(canonical(name), name)
        if not spellings:
            raise UserError(f"{names[0]} has no labels: give COCO JSON, VOC or YOLO data")
        cfg.MODEL.CLASS_NAMES = list(spellings.values())
    weights.complete(cfg)
    classes = kept_class_names(cfg)
    labelled = [sample for one in datasets for sample in training_samples(one, classes)]
    if supervised:
        return TrainingData(labelled)
    files = [file for one in cfg.DATASETS.TRAIN for file in image_files(one)]
    if not cfg.HEALTH.ENABLED:
        return TrainingData(labelled, files)
    held_out = spread(files, min(cfg.HEALTH.IMAGES, math.ceil(HELD_OUT_SHARE * len(files))))
    rest = set(files).difference(held_out)
    return TrainingData(labelled, [file for file in files if file in rest] or files, held_out)


def kept_class_names(cfg: CfgNode) -> list[str]:
    head = cfg.MODEL.CLASS_NAMES
    return [head[row] for row in kept_rows(head, cfg.MODEL.KEEP_CLASSES)]
