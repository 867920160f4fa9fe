_BASE_: base/adapt.yaml
MODEL:
  WEIGHTS: output/source_sim10k/model_final.pth
  CLASS_NAMES: [car]
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/adapt_sim10k
