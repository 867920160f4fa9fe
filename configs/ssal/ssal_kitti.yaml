_BASE_: source_kitti.yaml
METHOD: ssal
MODEL:
  WEIGHTS: output/ssal/source_kitti/model_final.pth
DATASETS:
  SOURCE: [kitti_train]
  TRAIN: [cityscapes_train]
  TEST: [cityscapes_val]
SOLVER:
  MAX_ITER: 25000
OUTPUT_DIR: output/ssal/ssal_kitti
