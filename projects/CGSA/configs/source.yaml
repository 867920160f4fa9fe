# configs/source_cityscapes.yaml in one file, so that this folder works wherever it is copied.
MODEL:
  RTDETR:
    MATCHER:
      GAMMA: 1.5
  WEIGHTS: https://github.com/lyuwenyu/storage/releases/download/v0.1/rtdetrv2_r50vd_6x_coco_ema.pth
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
INPUT:
  TRAIN_SCALES: [0.75, 0.8, 0.85, 0.9, 0.95, 1.0, 1.0, 1.0, 1.05, 1.1, 1.15, 1.2, 1.25]
VIS_PERIOD: 200
VERSION: 2
METHOD: supervised
SOLVER:
  EPOCHS: 72.0
  IMS_PER_BATCH: 16
  BASE_LR: 0.0001
EMA:
  MOMENTUM: 0.9999
  RAMP_STEPS: 2000
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/source_cityscapes
