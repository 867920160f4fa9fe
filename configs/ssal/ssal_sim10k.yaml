_BASE_: source_sim10k.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/ssal/source_sim10k/model_final.pth
DATASETS:
  SOURCE: [sim10k_train]
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
SOLVER:
  MAX_ITER: 25000
OUTPUT_DIR: output/ssal/ssal_sim10k
