_BASE_: source_cityscapes.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/ssal/source_cityscapes/model_final.pth
DATASETS:
  SOURCE: [cityscapes_train]
  TRAIN: [bdd100k_2018_train_daytime]
  TEST: [bdd100k_2018_val_daytime]
SOLVER:
  MAX_ITER: 25000
OUTPUT_DIR: output/ssal/ssal_bdd
