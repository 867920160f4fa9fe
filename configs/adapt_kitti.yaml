_BASE_: base/adapt.yaml
MODEL:
  WEIGHTS: output/source_kitti/model_final.pth
  CLASS_NAMES: [car]
DATASETS:
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/adapt_kitti
