_BASE_: ../base/fcos.yaml
MODEL:
  CLASS_NAMES: [car]
DATASETS:
  TRAIN: [kitti_train]
  TEST: [cityscapes_val]
OUTPUT_DIR: output/ssal/source_kitti
