_BASE_: base/source.yaml
MODEL:
  CLASS_NAMES: [car]
DATASETS:
  TRAIN: [kitti_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/source_kitti
