# configs/adapt_foggy.yaml in one file, so that this folder works wherever it is copied.
MODEL:
  RTDETR:
    MATCHER:
      GAMMA: 1.5
  WEIGHTS: output/source_cityscapes/model_final.pth
  CLASS_NAMES: [person, rider, car, truck, bus, train, motorcycle, bicycle]
INPUT:
  TRAIN_SCALES: [0.75, 0.8, 0.85, 0.9, 0.95, 1.0, 1.0, 1.0, 1.05, 1.1, 1.15, 1.2, 1.25]
VIS_PERIOD: 200
VERSION: 2
METHOD: cgsa
SOLVER:
  EPOCHS: 12.0
  IMS_PER_BATCH: 16
  BASE_LR: 0.0001
EMA:
  MOMENTUM: 0.9993
  RAMP_STEPS: 0
ADAPT:
  THRESHOLD:
    SCHEDULE: cosine
    HIGH: 0.55
    LOW: 0.4
  CONTRAST:
    WEIGHT: 0.05
DATASETS:
  TRAIN: [foggy_cityscapes_train_0.02]
  TEST: [foggy_cityscapes_val_0.02]
OUTPUT_DIR: output/adapt_foggy
