_BASE_: source_cityscapes.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/ssal/source_cityscapes/model_final.pth
DATASETS:
  SOURCE: [cityscapes_train]
  TRAIN: [foggy_cityscapes_train_0.02]
  TEST: [foggy_cityscapes_val_0.02]
SOLVER:
  MAX_ITER: 25000
OUTPUT_DIR: output/ssal/ssal_foggy
